// Grids from coordinates as other software holds them.
#pragma once

#include <discosphere/basis/grid.h>

namespace discosphere::detail {

// Grid::from_latlon, with its warning, which may be empty.
std::pair<Grid, std::string> read_latlon(const std::vector<double>& latitudes,
                                         const std::vector<double>& longitudes);

// The regular or HEALPix grid that has these points and areas, or else the grid itself.
Grid recognized(const Grid& points);

}  // namespace discosphere::detail
