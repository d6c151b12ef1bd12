// Interpolation from one grid to another.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/resample/resample_mode.h>
#include <discosphere/resample/separable_map.h>
#include <discosphere/support/attachments.h>
#include <discosphere/support/executor.h>

#include <memory>
#include <string>

namespace discosphere::detail {

inline constexpr std::string_view kInterpolationKind = "resample";

struct Interpolation {
  Grid in_grid;
  Grid out_grid;
  bool angles;
  // The mean of angles is not linear, so for them the caller adds these poles as rings, and the maps
  // start from that larger field.
  bool caller_adds_north;
  bool caller_adds_south;
  SeparableMap forward;
  SeparableMap adjoint;

  std::unique_ptr<Attachments> attachments = std::make_unique<Attachments>();  // tables on GPUs

  // The input rings on either side of these output rings, and between them.
  Range source_rings(Range out_rings) const;
  size_t bytes() const { return 128 * (in_grid.nlat() + in_grid.nlon() + out_grid.nlat() + out_grid.nlon()); }
};

std::string interpolation_spec(const Grid& in_grid, const Grid& out_grid, ResampleMode mode);
std::shared_ptr<const Interpolation> shared_interpolation(std::string_view spec);

}  // namespace discosphere::detail
