// Turns sampled basis functions f into the table Ψ = f · area / divisor.
#pragma once

#include <discosphere/basis/release_rules.h>
#include <discosphere/basis/stencil.h>

#include <span>
#include <vector>

namespace discosphere::detail {

// Three passes over the stencil's values: measure every ring, pool once, scale every ring. Different rings
// may be handled by different threads.
class Normalizer {
 public:
  Normalizer(const StencilOptions& options, Stencil& stencil);

  // `own` says, for each value of the ring, whether the tap is in the function's own support.
  void measure(int64_t ring, std::span<uint8_t> own);
  void pool_rings();
  void scale(int64_t ring);

 private:
  template <class Visit>
  void for_each_value(int64_t ring, const Visit& visit);
  double guarded(double divisor) const;
  double divisor(int64_t ring, int64_t k) const;

  const StencilOptions& options_;
  ReleaseRules rules_;
  Stencil& stencil_;
  std::vector<double> support_;    // ⟨1⟩ as [ring][k]
  std::vector<double> magnitude_;  // ⟨|f|⟩ as [ring][k]
  std::vector<double> pooled_;     // the mean of ⟨|f|⟩ over rings, as [k]
};

}  // namespace discosphere::detail
