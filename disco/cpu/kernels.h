// The CPU kernels of convolution. Each carries out a pass for the listed target rings.
#pragma once

#include <discosphere/disco/plan.h>

namespace discosphere::detail {

// Gathers a tile of points with channels in the vector lanes, and mixes it while it is in cache.
void convolve_tiled(const Pass& pass, const RingList& rings, const Executor& executor);

// Folds the weights into the filter first, and has longitudes in the vector lanes. For tiny groups.
void convolve_folded(const Pass& pass, const RingList& rings, const Executor& executor);

// Multiplies Fourier modes in longitude, and mixes the channels on the grid `mixing_side`. For long runs. An
// FFT would spread a bad value along its ring, so it leaves out the bands that meet one, and returns each
// sample's.
[[nodiscard]] std::vector<RingList> convolve_spectral(const Pass& pass, Side mixing_side,
                                                      const RingList& rings, const Executor& executor);

// The whole pass of a layer with a flat grid: gathers each point of a tile by itself, and mixes them
// together.
void convolve_flat(const Pass& pass, const Executor& executor);

}  // namespace discosphere::detail
