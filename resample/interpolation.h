// Interpolation from one grid to another.
#pragma once

#include <discosphere/basis/plan.h>
#include <discosphere/resample/resample_mode.h>
#include <discosphere/resample/separable_map.h>

namespace discosphere::detail {

struct InterpolationSpec {
  Grid in_grid;
  Grid out_grid;
  ResampleMode mode;

  static InterpolationSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const InterpolationSpec& other) const;
};

struct InterpolationPlan : Plan {
  explicit InterpolationPlan(const InterpolationSpec& of_spec);

  // The input rings on either side of these output rings, and between them.
  Range source_rings(Range out_rings) const;
  int64_t pair_count() const override;
  std::optional<Fingerprint> fingerprint() const override;

  const InterpolationSpec spec;
  const bool angles;
  // The mean of angles is not linear, so for them the caller adds these poles as rings, and the maps
  // start from that larger field.
  bool caller_adds_north;
  bool caller_adds_south;
  SeparableMap forward;
  SeparableMap adjoint;
  Lazy<gpu::MapTables> gpu_tables;
};

std::shared_ptr<const InterpolationPlan> interpolation_plan(const InterpolationSpec& spec);
std::shared_ptr<const InterpolationPlan> interpolation_plan(std::string_view json);

}  // namespace discosphere::detail
