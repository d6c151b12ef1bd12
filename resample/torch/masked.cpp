#include <discosphere/resample/torch/masked.h>

#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/masked_operators.h>
#include <discosphere/bridge/masks.h>
#include <discosphere/bridge/transforms.h>

#include <ATen/TensorOperators.h>

#include <numbers>

namespace discosphere::detail {
namespace {

// The circle is cut at 0 or at π, whichever lies further from the angles' circular mean. That goes the
// shorter way for all angles within a quarter turn of it. Of the equal results, this is the nearest to the
// plain mean. The hidden angles are zero already.
at::Tensor mean_of_angles(const at::Tensor& angles, ValidMean& mean) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const at::Tensor values = angles.detach().to(sum_type(angles.scalar_type()));
  const at::Tensor turns = values / kTurn;
  // In turn, since on a split layer each is a collective call.
  const at::Tensor cut_at_pi = mean.of_hidden((turns + 0.5).floor());
  const at::Tensor cut_at_zero = mean.of_hidden(turns.floor());
  const at::Tensor excess = cut_at_pi.where(mean(values.cos()).ge(0), cut_at_zero);
  return mean.of_hidden(angles) - (excess - excess.round()) * kTurn;
}

}  // namespace

at::Tensor resample_valid(const at::Tensor& input, const at::Tensor& mask, const InterpolationPlan& plan,
                          c10::function_ref<at::Tensor(const at::Tensor&, bool angles)> resample) {
  const int64_t axes = std::ssize(plan.spec.in_grid.shape());
  const auto linear = [&](const at::Tensor& field) { return resample(field, /*angles=*/false); };
  ValidMean mean(mask, axes, linear);
  if (!plan.angles) return mean(input).to(input.scalar_type());

  const at::Tensor holes = spread_over_points(mask.logical_not(), input, axes);
  const at::Tensor is_whole = linear(holes.to(sum_type(input.scalar_type()))).eq(0);
  const at::Tensor valid = hidden(input, mask);
  const at::Tensor usual = resample(valid, /*angles=*/true);
  return hidden(usual, is_whole) + hidden(mean_of_angles(valid, mean).to(input.scalar_type()), ~is_whole);
}

at::Tensor masked_resample_layer(const OptionalTensor& mask, const at::Tensor& input, std::string_view spec) {
  if (!present(mask)) return resample_layer(input, spec);
  const auto plan = interpolation_plan(spec);
  check_ends_in_grid(input, "input", plan->spec.in_grid);
  check_mask(*mask, input);
  return resample_valid(input, *mask, *plan, [&](const at::Tensor& stack, bool angles) {
    return resample_stack(stack, *plan, angles);
  });
}

at::Tensor masked_avg_pool_layer(const OptionalTensor& mask, const at::Tensor& input, std::string_view spec) {
  if (!present(mask)) return avg_pool_layer(input, spec);
  check_mask(*mask, input);
  const auto pool = [&](const at::Tensor& field) { return avg_pool_layer(field, spec); };
  return ValidMean(*mask, input.dim() - 2, pool)(input).to(input.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  define_with_mask(library, "resample(Tensor input, str spec) -> Tensor");
  define_with_mask(library, "avg_pool(Tensor input, str spec) -> Tensor");
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd, kBeforeTransforms}) {
    implement_with_mask<masked_resample_layer>(library, "resample", key);
    implement_with_mask<masked_avg_pool_layer>(library, "avg_pool", key);
  }
}

}  // namespace discosphere::detail
