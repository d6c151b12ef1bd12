#include <discosphere/disco/schedule.h>

#include <discosphere/basis/limits.h>
#include <discosphere/disco/cost_model.h>
#include <discosphere/support/interrupt.h>

#include <algorithm>
#include <array>
#include <limits>

namespace discosphere::detail {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// The cheapest way to give each ring a path, where every change of path has a price. Adds its cost to
// `total`.
RingSplit split_rings(const CostModel& model, const Schedule& schedule, Algorithm algorithm, double& total) {
  constexpr size_t kDirect = 0;
  constexpr size_t kSpectral = 1;
  std::array<double, 2> best{0, 0};  // up to the previous ring, by that ring's path
  std::vector<std::array<bool, 2>> changed;
  for (int64_t ring = 0; ring < model.rings(); ++ring) {
    check_interrupt(ring);
    const double edge = algorithm == Algorithm::Auto ? model.band_edge(schedule.mixing_side, ring) : 0;
    const std::array<double, 2> cost{
        algorithm == Algorithm::Spectral ? kNever : model.direct(schedule.direct_kernel, ring),
        algorithm == Algorithm::Direct ? kNever : model.spectral(schedule.mixing_side, ring)};
    changed.push_back({best[kSpectral] + edge < best[kDirect], best[kDirect] + edge < best[kSpectral]});
    best = {std::min(best[kDirect], best[kSpectral] + edge) + cost[kDirect],
            std::min(best[kSpectral], best[kDirect] + edge) + cost[kSpectral]};
  }

  size_t path = best[kSpectral] < best[kDirect] ? kSpectral : kDirect;
  total += best[path];
  RingSplit split;
  for (int64_t ring = model.rings() - 1; ring >= 0; --ring) {
    (path == kSpectral ? split.spectral : split.direct).push_back(ring);
    if (changed[ring][path]) path = 1 - path;
  }
  std::ranges::reverse(split.direct);
  std::ranges::reverse(split.spectral);
  return split;
}

// Without the north-south mirror, and before padding.
double spectra_values(const ConvPlan& plan, const Schedule& schedule) {
  const Stencil& stencil = plan.stencil();
  const auto arcs = [](const Footprint& footprint, const RingList& rings) {
    double count = 0;
    for (const int64_t ring : rings) count += static_cast<double>(footprint.arcs(ring).size());
    return count;
  };
  const double most = std::max(arcs(stencil.forward, schedule.forward.spectral),
                               arcs(stencil.adjoint, schedule.adjoint.spectral));
  if (most == 0) return 0;
  return most * static_cast<double>(std::ssize(plan.symmetry().components) * stencil.forward.circle()) / 2;
}

std::string describe(const RingList& rings) {
  std::string text;
  for (size_t i = 0; i < rings.size(); ++i) {
    const bool starts = i == 0 || rings[i - 1] + 1 != rings[i];
    const bool ends = i + 1 == rings.size() || rings[i] + 1 != rings[i + 1];
    if (starts) text += concat(i == 0 ? "" : ", ", rings[i]);
    if (ends && !starts) text += concat('-', rings[i]);
  }
  return text;
}

}  // namespace

Schedule make_schedule(const ConvPlan& plan, const Mixing& mixing, Algorithm algorithm) {
  const bool keeps_signs = algorithm == Algorithm::Direct;
  const CostModel forward(plan, mixing, /*adjoint=*/false, keeps_signs);
  const CostModel backward(plan, mixing, /*adjoint=*/true, keeps_signs);
  Schedule best;
  best.cost = kNever;
  for (const DirectKernel kernel : {DirectKernel::Tiled, DirectKernel::Folded}) {
    for (const Side mixing_side : {Side::Output, Side::Input}) {
      Schedule schedule{kernel, mixing_side, {}, {}, 0, keeps_signs};
      schedule.forward = split_rings(forward, schedule, algorithm, schedule.cost);
      schedule.adjoint = split_rings(backward, schedule, algorithm, schedule.cost);
      if (schedule.cost < best.cost) best = std::move(schedule);
    }
  }
  if (spectra_values(plan, best) <= kMaxTableValues) return best;
  require(algorithm == Algorithm::Auto,
          R"(algorithm is "spectral", but this layer's filter spectra would hold )",
          spectra_values(plan, best), " numbers, and the limit is ", kMaxTableValues,
          R"(; use "auto" or "direct")");
  return make_schedule(plan, mixing, Algorithm::Direct);
}

std::string describe(const Schedule& schedule) {
  std::string text;
  if (!schedule.forward.spectral.empty()) {
    text = concat("rings ", describe(schedule.forward.spectral), " spectral (",
                  schedule.mixing_side == Side::Output ? "stencil, then mix" : "mix, then stencil", ')');
  }
  if (!schedule.forward.direct.empty()) {
    text += concat(text.empty() ? "rings " : "; rings ", describe(schedule.forward.direct), " direct (",
                   schedule.direct_kernel == DirectKernel::Tiled ? "stencil, then mix"
                                                                 : "weights folded into the filter",
                   ')');
  }
  return text;
}

}  // namespace discosphere::detail
