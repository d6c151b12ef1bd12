// Giving each ring of a pass a path. The CPU's and the GPU's planner share this, each with its own costs.
#pragma once

#include <discosphere/disco/schedule.h>

#include <functional>

namespace discosphere::detail {

struct RingCosts {
  double direct;
  double spectral;
  double change;  // of path, between the previous ring and this one
};

// The cheapest split. Adds its cost to `total`.
RingSplit split_rings(int64_t rings, const std::function<RingCosts(int64_t ring)>& costs_of, double& total);

// Whether the filter spectra of a schedule stay within the limit on tables. Refuses those that do not, unless
// the algorithm is "auto".
bool spectra_fit(const ConvPlan& plan, const Schedule& schedule, Algorithm algorithm);

// As in "rings 0-11, 168-179 spectral (stencil, then mix); rings 12-167 direct (`direct_kernel`)".
std::string describe(const RingSplit& rings, Side mixing_side, std::string_view direct_kernel);

}  // namespace discosphere::detail
