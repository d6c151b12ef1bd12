// Interpolation where a grid is flat: along each of the two neighbouring rings, and then between them.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/resample/separable_map.h>
#include <discosphere/support/executor.h>

namespace discosphere::detail {

// A pole that the input lacks holds the mean of its nearest ring. Where that mean is circular, or would take
// many terms for each output point, the caller computes it, and appends it to the input as one more point.
struct AddedPoles {
  std::array<std::vector<Range>, 2> rings;  // north and south: the points of that ring, or none

  int64_t count() const { return (rings[0].empty() ? 0 : 1) + (rings[1].empty() ? 0 : 1); }
};

// Needs no points of the user's. Refuses an input without rings.
AddedPoles poles_to_add(const Grid& in, const Grid& out, bool angles);

// Refuses output rings beyond the cells of a band.
void check_rings_within(const Grid& in, const Grid& out);

// Refuses an output point outside a band or a box.
AxisMap interpolate_points(const Grid& in, const Grid& out, const AddedPoles& poles);

// For split layers: the input points that an output point needs, and the same two between parts of the grids.
void list_sources(const AxisMap& map, const AddedPoles& poles, int64_t target, std::vector<int32_t>& sources);
AddedPoles poles_within(const AddedPoles& whole, const Grid& in_part);
AxisMap map_within(const AxisMap& whole, const AddedPoles& whole_poles, const Grid& in_part,
                   const Grid& out_part);

}  // namespace discosphere::detail
