// Interpolation where a grid is flat: along each of the two neighbouring rings, and then between them.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/resample/separable_map.h>
#include <discosphere/support/executor.h>

namespace discosphere::detail {

// A pole that the input lacks holds the mean of its nearest ring. Where that mean is circular, or would take
// many terms for each output point, the caller computes it, and appends it to the input as one more point.
struct AddedPoles {
  static constexpr size_t kNorth = 0;
  static constexpr size_t kSouth = 1;

  std::array<std::vector<Range>, 2> rings;  // [pole]: the points of its nearest ring, or none

  bool has(size_t pole) const { return !rings[pole].empty(); }
  int64_t count() const { return (has(kNorth) ? 1 : 0) + (has(kSouth) ? 1 : 0); }

  // A pole's place among the added points, and the reverse.
  int64_t place_of(size_t pole) const { return pole == kSouth && has(kNorth) ? 1 : 0; }
  size_t pole_at(int64_t place) const { return place == 0 && has(kNorth) ? kNorth : kSouth; }
};

// Needs no points of the user's. Refuses an input without rings.
AddedPoles poles_to_add(const Grid& in, const Grid& out, bool angles);

// Refuses output rings beyond the cells of a band.
void check_rings_within(const Grid& in, const Grid& out);

// Refuses an output point outside a band or a box.
AxisMap interpolate_points(const Grid& in, const Grid& out, const AddedPoles& poles);

// For split layers: the input points that an output point needs.
void list_sources(const AxisMap& map, const AddedPoles& poles, int64_t target, std::vector<int32_t>& sources);
// The poles and the map between parts of the grids.
AddedPoles poles_within(const AddedPoles& whole, const Grid& in_part);
AxisMap map_within(const AxisMap& whole, const AddedPoles& whole_poles, const Grid& in_part,
                   const Grid& out_part);

}  // namespace discosphere::detail
