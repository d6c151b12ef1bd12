#include <discosphere/attention/torch/conditioning.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/support/integer.h>

#include <ATen/TensorOperators.h>

namespace discosphere::detail {
namespace {

// (batch, channels, up to 64 points from all over the grid)
at::Tensor some_points(at::Tensor field) {
  const int64_t per_axis = field.sym_size(2) == 1 ? 64 : 8;
  for (const int64_t axis : {2, 3}) {
    const int64_t step = ceil_div(field.sym_size(axis).guard_int(__FILE__, __LINE__), per_axis);
    field = field.slice(axis, step / 2, std::nullopt, step);
  }
  return field.flatten(2);
}

// The median of some of the points. Unlike a mean, it ignores outliers, and is exact for a constant field.
// Subtracting it rounds each value at the median's size. So it is left out where many of the channel's
// values, or all of one point's, are far smaller or of the other sign. Fill values that cover most of a field
// are such a case.
at::Tensor usable_median(const at::Tensor& field) {
  constexpr double kLargestRatio = 16;
  const at::Tensor sorted = std::get<0>(some_points(field).sort(2));
  const int64_t count = sorted.sym_size(2).guard_int(__FILE__, __LINE__);
  const at::Tensor median = sorted.select(2, count / 2);
  const at::Tensor least = median / kLargestRatio;
  const at::Tensor near_zero =
      sorted.select(2, count / 8).where(median > 0, -sorted.select(2, count - 1 - count / 8));
  const at::Tensor smallest_point = field.abs().amax(1, /*keepdim=*/true).amin({2, 3});
  return median.where(least.abs() <= near_zero.minimum(smallest_point), 0).unsqueeze(2).unsqueeze(3);
}

// The results do not depend on the centre. So the field's gradients must sum to the centre's, and an earlier
// layer would multiply any rounding error in that sum by the mean of its input. Each point takes a share of
// the error in proportion to its own gradient, which keeps a small one exact and a zero zero.
Tensors share_rounding_error(const Backward& call) {
  const auto [of_rest, of_centre] = unpack<2>(call.grads);
  if (!of_rest.defined() || of_rest.element_size() == 2)
    return {of_rest};  // the shares would be rounded away
  const auto total = [](const at::Tensor& field) { return field.sum({-2, -1}, /*keepdim=*/true); };
  const at::Tensor size = of_rest.detach().abs();
  const at::Tensor error = (of_centre.defined() ? total(of_rest) - of_centre : total(of_rest)).detach();
  return {of_rest - size * (error / total(size)).nan_to_num(0, 0, 0)};
}

}  // namespace

CentredField centred(const at::Tensor& field) {
  const at::Tensor centre = usable_median(field.detach()).clone();
  const at::Tensor rest = field - centre;
  adjust_gradient("CentreBackward", {rest, centre}, share_rounding_error);
  return {rest, centre};
}

bool is_known_to_have_large_mean(const at::Tensor& field, const OptionalTensor& mask) {
  constexpr double kLargestMeanOverSpread = 2;
  if (!field.is_cpu() || !has_values(unwrapped(field))) return false;
  const at::Tensor points = some_points(field.detach());
  at::Tensor mean = points.mean(2, /*keepdim=*/true).expand_as(points);
  if (present(mask)) {
    const at::Tensor valid = some_points(*mask).to(points.scalar_type());  // the other points are zeros
    mean = mean * valid / valid.mean(2, /*keepdim=*/true);
  }
  return is_known_to_have_any(mean.norm(2, {1, 2}) >
                              kLargestMeanOverSpread * (points - mean).norm(2, {1, 2}));
}

// Every weight of a query is off by the rounding of its log-sum-exp. At these limits that is 1e-6 in float32,
// and a sixteenth of float16's own rounding.
at::Tensor has_large_scores(const at::Tensor& log_sum, at::ScalarType type) {
  const int largest_log_sum = at::elementSize(type) == 2 ? 1024 : 32;
  return log_sum.abs().gt(largest_log_sum).any();
}

}  // namespace discosphere::detail
