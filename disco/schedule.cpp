#include <discosphere/disco/schedule.h>

#include <discosphere/disco/cost_model.h>
#include <discosphere/disco/ring_split.h>

#include <limits>

namespace discosphere::detail {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

RingSplit cpu_split(const CostModel& model, const Schedule& schedule, Algorithm algorithm, double& total) {
  const auto ring_costs = [&](int64_t ring) {
    return RingCosts{algorithm == Algorithm::Spectral ? kNever : model.direct(schedule.direct_kernel, ring),
                     algorithm == Algorithm::Direct ? kNever : model.spectral(schedule.mixing_side, ring),
                     algorithm == Algorithm::Auto ? model.band_edge(schedule.mixing_side, ring) : 0};
  };
  return split_rings(model.rings(), ring_costs, total);
}

}  // namespace

Schedule make_schedule(const ConvPlan& plan, const Mixing& mixing, Algorithm algorithm,
                       const CpuCosts& costs) {
  const bool keeps_signs = algorithm == Algorithm::Direct;
  const CostModel forward(plan, mixing, /*adjoint=*/false, keeps_signs, costs);
  const CostModel backward(plan, mixing, /*adjoint=*/true, keeps_signs, costs);
  Schedule best;
  best.cost = kNever;
  for (const DirectKernel kernel : {DirectKernel::Tiled, DirectKernel::Folded}) {
    for (const Side mixing_side : {Side::Output, Side::Input}) {
      Schedule schedule{kernel, mixing_side, {}, {}, 0, keeps_signs};
      schedule.forward = cpu_split(forward, schedule, algorithm, schedule.cost);
      schedule.adjoint = cpu_split(backward, schedule, algorithm, schedule.cost);
      if (schedule.cost < best.cost) best = std::move(schedule);
    }
  }
  return spectra_fit(plan, best, algorithm) ? best : make_schedule(plan, mixing, Algorithm::Direct, costs);
}

std::string describe(const Schedule& schedule) {
  return describe(
      schedule.forward, schedule.mixing_side,
      schedule.direct_kernel == DirectKernel::Tiled ? "stencil, then mix" : "weights folded into the filter");
}

}  // namespace discosphere::detail
