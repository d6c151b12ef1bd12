#include <discosphere/disco/ring_split.h>

#include <discosphere/basis/limits.h>
#include <discosphere/disco/plan.h>
#include <discosphere/support/interrupt.h>

#include <algorithm>
#include <array>

namespace discosphere::detail {
namespace {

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

RingSplit split_rings(int64_t rings, const std::function<RingCosts(int64_t ring)>& costs_of, double& total) {
  constexpr size_t kDirect = 0;
  constexpr size_t kSpectral = 1;
  std::array<double, 2> best{0, 0};  // up to the previous ring, by that ring's path
  std::vector<std::array<bool, 2>> changed;
  for (int64_t ring = 0; ring < rings; ++ring) {
    check_interrupt(ring);
    const auto [direct, spectral, edge] = costs_of(ring);
    changed.push_back({best[kSpectral] + edge < best[kDirect], best[kDirect] + edge < best[kSpectral]});
    best = {std::min(best[kDirect], best[kSpectral] + edge) + direct,
            std::min(best[kSpectral], best[kDirect] + edge) + spectral};
  }

  size_t path = best[kSpectral] < best[kDirect] ? kSpectral : kDirect;
  total += best[path];
  RingSplit split;
  for (int64_t ring = rings - 1; ring >= 0; --ring) {
    (path == kSpectral ? split.spectral : split.direct).push_back(ring);
    if (changed[ring][path]) path = 1 - path;
  }
  std::ranges::reverse(split.direct);
  std::ranges::reverse(split.spectral);
  return split;
}

bool spectra_fit(const ConvPlan& plan, const Schedule& schedule, Algorithm algorithm) {
  const double values = spectra_values(plan, schedule);
  require(values <= kMaxTableValues || algorithm == Algorithm::Auto,
          R"(algorithm is "spectral", but this layer's filter spectra would hold )", values,
          " numbers, and the limit is ", kMaxTableValues, R"(; use "auto" or "direct")");
  return values <= kMaxTableValues;
}

std::string describe(const RingSplit& rings, Side mixing_side, std::string_view direct_kernel) {
  std::string text;
  if (!rings.spectral.empty()) {
    text = concat("rings ", describe(rings.spectral), " spectral (",
                  mixing_side == Side::Output ? "stencil, then mix" : "mix, then stencil", ')');
  }
  if (!rings.direct.empty())
    text +=
        concat(text.empty() ? "rings " : "; rings ", describe(rings.direct), " direct (", direct_kernel, ')');
  return text;
}

}  // namespace discosphere::detail
