#include <discosphere/disco/schedule.h>

#include <discosphere/basis/limits.h>
#include <discosphere/disco/cost_model.h>
#include <discosphere/disco/symmetry.h>
#include <discosphere/support/interrupt.h>

#include <algorithm>
#include <array>
#include <limits>

namespace discosphere::detail {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

// The cheapest way to give each ring a path, where every change of path has a price. Adds its cost to
// `total`.
RingSplit split_rings(const CostModel& model, const Plan& plan, Algorithm algorithm, double& total) {
  constexpr size_t kDirect = 0;
  constexpr size_t kSpectral = 1;
  std::array<double, 2> best{0, 0};  // up to the previous ring, by that ring's path
  std::vector<std::array<bool, 2>> changed;
  for (int64_t ring = 0; ring < model.rings(); ++ring) {
    check_interrupt(ring);
    const double edge = algorithm == Algorithm::Auto ? model.band_edge(plan.mixing_side, ring) : 0;
    const std::array<double, 2> cost{
        algorithm == Algorithm::Spectral ? kNever : model.direct(plan.direct_kernel, ring),
        algorithm == Algorithm::Direct ? kNever : model.spectral(plan.mixing_side, ring)};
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
double spectra_values(const Stencil& stencil, const Plan& plan) {
  const auto arcs = [](const Footprint& footprint, const RingList& rings) {
    double count = 0;
    for (const int64_t ring : rings) count += static_cast<double>(footprint.arcs(ring).size());
    return count;
  };
  const double most =
      std::max(arcs(stencil.forward, plan.forward.spectral), arcs(stencil.adjoint, plan.adjoint.spectral));
  if (most == 0) return 0;
  return most * static_cast<double>(std::ssize(symmetry_of(stencil).components) * stencil.forward.circle()) /
         2;
}

Plan make_plan(const Stencil& stencil, const Mixing& mixing, Algorithm algorithm) {
  const bool keeps_signs = algorithm == Algorithm::Direct;
  const CostModel forward(stencil, mixing, /*adjoint=*/false, keeps_signs);
  const CostModel backward(stencil, mixing, /*adjoint=*/true, keeps_signs);
  Plan best;
  best.cost = kNever;
  for (const DirectKernel kernel : {DirectKernel::Tiled, DirectKernel::Folded}) {
    for (const Side mixing_side : {Side::Output, Side::Input}) {
      Plan plan{kernel, mixing_side, {}, {}, 0, keeps_signs};
      plan.forward = split_rings(forward, plan, algorithm, plan.cost);
      plan.adjoint = split_rings(backward, plan, algorithm, plan.cost);
      if (plan.cost < best.cost) best = std::move(plan);
    }
  }
  if (spectra_values(stencil, best) <= kMaxTableValues) return best;
  require(algorithm == Algorithm::Auto,
          R"(algorithm is "spectral", but this layer's filter spectra would hold )",
          spectra_values(stencil, best), " numbers, and the limit is ", kMaxTableValues,
          R"(; use "auto" or "direct")");
  return make_plan(stencil, mixing, Algorithm::Direct);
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

const Plan& plan_for(const Stencil& stencil, const Mixing& mixing, Algorithm algorithm) {
  const std::string key =
      concat("plan ", mixing.groups, ' ', mixing.sources, ' ', mixing.targets, ' ', name_of(algorithm));
  return stencil.attachments->get<Plan>(
      key, [&] { return std::make_shared<Plan>(make_plan(stencil, mixing, algorithm)); });
}

std::string describe(const Plan& plan) {
  std::string text;
  if (!plan.forward.spectral.empty()) {
    text = concat("rings ", describe(plan.forward.spectral), " spectral (",
                  plan.mixing_side == Side::Output ? "stencil, then mix" : "mix, then stencil", ')');
  }
  if (!plan.forward.direct.empty()) {
    text += concat(
        text.empty() ? "rings " : "; rings ", describe(plan.forward.direct), " direct (",
        plan.direct_kernel == DirectKernel::Tiled ? "stencil, then mix" : "weights folded into the filter",
        ')');
  }
  return text;
}

}  // namespace discosphere::detail
