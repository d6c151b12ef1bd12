#include <discosphere/gpu/costs.h>

#include <discosphere/gpu/costs/sm_80.h>
#include <discosphere/gpu/costs/sm_90.h>

namespace discosphere::detail::gpu {

Work& Work::operator+=(const Work& other) {
  for (const auto& [name, count] : kKindsOfWork) this->*count += other.*count;
  return *this;
}

double Costs::milliseconds(const Work& work) const {
  double total = 0;
  for (const auto& [name, count] : kKindsOfWork) total += work.*count * picoseconds.*count;
  return total * 1e-9;
}

const Costs& costs_of(int major_version) { return major_version >= 9 ? kSm90 : kSm80; }

}  // namespace discosphere::detail::gpu
