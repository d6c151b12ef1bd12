// The geometry of HEALPix with side n: 12 faces of n × n points, which lie on 4n − 1 rings.
#pragma once

#include <discosphere/basis/grid.h>

namespace discosphere::detail {

// Whether a ring, counted from 0, starts half a step east of longitude 0.
bool is_shifted_healpix_ring(int64_t nside, int64_t ring);

// The number in `order` of each point, listed in ring order.
std::vector<int32_t> healpix_numbers(int64_t nside, HealpixOrder order);

// For each point, in `order`, the point at side nside / factor that holds it.
std::vector<int32_t> healpix_parents(int64_t nside, HealpixOrder order, int64_t factor);

}  // namespace discosphere::detail
