// What the direct forms keep on the device: the stencil's values, and tilings of a pass's rings.
#pragma once

#include <discosphere/disco/cuda/passes.h>

namespace discosphere::detail::gpu {

// [tap][chunk][function], in the type of the pass's sums.
const void* stencil_values(const Call& call, const TensorPass& pass);

// Covers the arcs that end on the pass's direct rings, seen from the mixed grid, with one tiling per band.
const std::vector<Tiling>& direct_bands(const Call& call, const TensorPass& pass, Side mixing_side,
                                        const TileOptions& options);

// Some of the pass's target rings, with one tile for each.
const Tiling& whole_rings(const Call& call, const TensorPass& pass, const RingList& rings);

// The layer's input, with zeros where it lies in no disk. Such a point gathers zeros, which would not cancel
// a NaN.
at::Tensor input_in_disks(const Call& call, const TensorPass& pass);

}  // namespace discosphere::detail::gpu
