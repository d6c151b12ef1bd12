// The stencil after an FFT in longitude. Let X be the spectrum of a source ring of Ns points, and
// Ψ(n) = Σ_m ψ(m) e^{2πinm/L} / L that of an arc's filter on the common circle of L steps. The target ring of
// Nt points is then the unnormalised inverse transform of
//
//   Y(j) = Σ_{n ≡ j mod Nt, n < L} Ψ(n) · X(n mod Ns).
//
// The n are j's aliases. Each function is even or odd in longitude, so Ψ is a real number, or i times one.
// The upper halves of Ψ and X are the conjugates of the lower ones, and so is the adjoint's Ψ of the layer's.
#pragma once

#include <discosphere/disco/cuda/channel_pack.h>

namespace discosphere::detail::gpu {

constexpr int64_t modes_of(int64_t nlon) { return nlon / 2 + 1; }

template <class S>
struct Alias {
  int64_t filter_mode;
  int64_t source_mode;
  S odd_sign;        // of the odd functions' spectra
  S imaginary_sign;  // of the source's

  DISCOSPHERE_DEVICE Alias(const ModeBand& band, int64_t n) {
    const bool upper_filter = 2 * n > band.circle;
    filter_mode = upper_filter ? band.circle - n : n;
    odd_sign = upper_filter == band.adjoint ? 1 : -1;
    const int64_t mode = n % band.source_nlon;
    const bool upper_source = 2 * mode > band.source_nlon;
    source_mode = upper_source ? band.source_nlon - mode : mode;
    imaginary_sign = upper_source ? -1 : 1;
  }

  DISCOSPHERE_DEVICE const S* filter(const ModeBand& band, const FunctionChunks& chunks, Link link) const {
    return static_cast<const S*>(band.filters) +
           (link.filter * modes_of(band.circle) + filter_mode) * chunks.row_size();
  }

  // The row of the real part; the imaginary part follows.
  DISCOSPHERE_DEVICE int64_t source_row(const ModeBand& band, Link link) const {
    return 2 * ((link.slot - band.sources.begin) * modes_of(band.source_nlon) + source_mode);
  }
};

// Bit f tells whether function `first` + f is odd.
template <int Functions>
DISCOSPHERE_DEVICE unsigned odd_functions(const ModeBand& band, int64_t first = 0) {
  unsigned odd = 0;
  for (int f = 0; f < Functions && first + f < band.columns.functions; ++f) odd |= band.odd[first + f] << f;
  return odd;
}

DISCOSPHERE_DEVICE bool is_held(const ModeBand& band, Link link) {
  return link.slot >= band.sources.begin && link.slot < band.sources.end;
}

}  // namespace discosphere::detail::gpu
