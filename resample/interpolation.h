// Interpolation from one grid to another.
#pragma once

#include <discosphere/basis/plan.h>
#include <discosphere/resample/point_interpolation.h>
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

  bool is_flat() const { return detail::is_flat(spec.in_grid, spec.out_grid); }

  // If a grid is flat, the map takes points down one column. It is made on first use, when they are at hand.
  const SeparableMap& map(bool adjoint) const;
  GridSize source_size() const;
  GridSize target_size() const;

  // The whole map by points, as a flat layer has it. Split layers take parts of it.
  AxisMap map_of_points() const;
  // Lends that to `use`. A flat plan holds it already.
  auto with_map_of_points(const auto& use) const {
    return is_flat() ? use(map(/*adjoint=*/false).lat) : use(map_of_points());
  }

  // The input rings on either side of these output rings, and between them.
  Range source_rings(Range out_rings) const;

  int64_t pair_count() const override;
  std::optional<Fingerprint> fingerprint() const override;

  const InterpolationSpec spec;
  const bool angles;
  const bool conserves;
  // The mean of angles is not linear, so for them the caller adds poles as a first and a last ring, and the
  // map starts from that larger field.
  bool caller_adds_first_ring = false;
  bool caller_adds_last_ring = false;
  AddedPoles added_poles;  // likewise, if a grid is flat
  Lazy<gpu::MapTables> gpu_tables;

 private:
  SeparableMap make_map() const;

  Memo<bool, SeparableMap> maps_;
};

std::shared_ptr<const InterpolationPlan> interpolation_plan(const InterpolationSpec& spec);
std::shared_ptr<const InterpolationPlan> interpolation_plan(std::string_view json);

}  // namespace discosphere::detail
