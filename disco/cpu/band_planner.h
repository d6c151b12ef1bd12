// Cuts a spectral pass into bands of target rings whose spectra stay in cache.
#pragma once

#include <discosphere/disco/pass.h>

namespace discosphere::detail {

struct SpectralBand {
  Range rings;
  Range source_rings;  // all that its disks reach
  int64_t samples_at_once;
};

// Of the spectra of one ring of one sample.
struct RingBytes {
  int64_t source;
  int64_t target;  // with the layer's input, which lies on the same grid
};

std::vector<SpectralBand> plan_bands(const Pass& pass, const RingList& rings, RingBytes ring_bytes,
                                     const Executor& executor);

}  // namespace discosphere::detail
