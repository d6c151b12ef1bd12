// Conservative resampling: each output cell gets the area-weighted mean of the input cells that it overlaps.
//
// A cell is a stretch of longitudes on a band, so an overlap's area is the product of one along each axis.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/resample/separable_map.h>

namespace discosphere::detail {

// Refuses a grid without rings.
void check_has_cells(const Grid& in, const Grid& out);

// Both refuse an output cell that overlaps none. The first is for regular grids, and the second for any.
SeparableMap overlaps_by_axis(const Grid& in, const Grid& out);
AxisMap overlaps_by_point(const Grid& in, const Grid& out);

}  // namespace discosphere::detail
