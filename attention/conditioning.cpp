#include <discosphere/attention/conditioning.h>

#include <discosphere/runtime/integer.h>

namespace discosphere::detail {

// The median of some of the points. Unlike a mean, it ignores fill values and other outliers, and is exact
// for a constant field. Where it is of no use it is left out, since subtracting it would round once more.
at::Tensor centre_of(const at::Tensor& field) {
  constexpr int64_t kPointsPerAxis = 8;
  const auto thinned = [](const at::Tensor& tensor, int64_t axis) {
    const int64_t step = ceil_div(tensor.sym_size(axis).guard_int(__FILE__, __LINE__), kPointsPerAxis);
    return tensor.slice(axis, step / 2, std::nullopt, step);
  };
  const at::Tensor sorted = std::get<0>(thinned(thinned(field.detach(), 2), 3).flatten(2).sort(2));
  const int64_t count = sorted.sym_size(2).guard_int(__FILE__, __LINE__);
  const at::Tensor one_sign =
      sorted.select(2, count / 8).gt(0).logical_or(sorted.select(2, count - 1 - count / 8).lt(0));
  return sorted.select(2, count / 2).where(one_sign, 0).unsqueeze(2).unsqueeze(3);
}

// Every weight of a query is off by the rounding of its log-sum-exp. At these limits that is 1e-6 in float32,
// and a sixteenth of float16's own rounding.
at::Tensor has_large_scores(const at::Tensor& log_sum, at::ScalarType type) {
  return log_sum.abs().gt(at::elementSize(type) == 2 ? 1024 : 32).any();
}

}  // namespace discosphere::detail
