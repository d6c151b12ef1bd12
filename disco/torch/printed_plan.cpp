#include <discosphere/disco/torch/printed_plan.h>

#include <discosphere/disco/torch/operators.h>

#include <iomanip>

namespace discosphere::detail {

constinit DevicePlanner<const ConvPlan&, const Mixing&, Algorithm> gpu_convolution_plan;

std::string printed_plan(const Placement& place, const ConvPlan& plan, const Mixing& mixing,
                         Algorithm algorithm) {
  if (plan.spec.is_flat()) {
    plan.prepare(mixing, algorithm);
    const Neighborhood& neighbors = plan.flat_stencil().neighbors(/*adjoint=*/false);
    return concat("plan: direct, point by point, with ", std::fixed, std::setprecision(1),
                  static_cast<double>(neighbors.pairs()) / static_cast<double>(neighbors.targets()),
                  " neighbours on average");
  }
  const std::optional<std::string> on_gpu = gpu_convolution_plan(place, plan, mixing, algorithm);
  if (on_gpu) return *on_gpu;
  const bool mixes_in_bfloat16 = place.type == "bfloat16" && bfloat16_product_for(mixing) != nullptr;
  return "plan: " + describe(plan.schedule(mixing, algorithm, mixes_in_bfloat16));
}

}  // namespace discosphere::detail
