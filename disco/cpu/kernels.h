// The CPU kernels of convolution. Each carries out a pass for the listed target rings.
#pragma once

#include <discosphere/disco/pass.h>

namespace discosphere::detail {

// Gathers a tile of points with channels in the vector lanes, and mixes it while it is in cache.
void convolve_tiled(const Pass& pass, const RingList& rings, const Executor& executor);

}  // namespace discosphere::detail
