// The stencil after an FFT in longitude. Let X be the spectrum of a source ring of Ns points, and
// Ψ(n) = Σ_m ψ(m) e^{2πinm/L} / L that of an arc's filter on the common circle of L steps. The target ring of
// Nt points is then the unnormalised inverse transform of
//
//   Y(j) = Σ_{n ≡ j mod Nt, n < L} Ψ(n) · X(n mod Ns).
//
// The n are j's aliases. Each function is even or odd in longitude, so Ψ is a real number, or i times one.
// The upper halves of Ψ and X are the conjugates of the lower ones, and so is the adjoint's Ψ of the layer's.
#include <discosphere/disco/cuda/channel_pack.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kModeThreads = 128;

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

DISCOSPHERE_DEVICE bool is_held(const ModeBand& band, Link link) {
  return link.slot >= band.sources.begin && link.slot < band.sources.end;
}

template <class T, int Functions>
struct ExpandModes {
  using S = Sum<T>;
  static constexpr int kThreads = kModeThreads;
  static constexpr int kResidentBlocks = 3;

  ModeBand band;
  FunctionChunks chunks;
  const S* spectra;
  T* matrix;

  DISCOSPHERE_DEVICE void operator()() const {
    const Columns& columns = band.columns;
    int64_t index = item_index(kThreads);
    const ChannelPack<S> pack(columns, peel(index, pack_count(columns, kPack<S>)));
    const int64_t chunk = peel(index, chunks.count);
    const int64_t mode = peel(index, modes_of(band.target_nlon));
    const int64_t slot = band.targets.begin + index;
    if (slot >= band.targets.end) return;

    const int64_t first = chunk * Functions;
    unsigned odd = 0;
    for (int f = 0; f < Functions && first + f < columns.functions; ++f) odd |= band.odd[first + f] << f;

    const int64_t channels = columns.filtered().padded_size();
    Values<Pack<S>, Functions> real{};
    Values<Pack<S>, Functions> imaginary{};
    for (int64_t n = mode; n < band.circle; n += band.target_nlon) {
      const Alias<S> alias(band, n);
      for (int i = band.link_begin[slot]; i < band.link_begin[slot + 1]; ++i) {
        const Link link = band.links[i];
        if (!is_held(band, link)) continue;
        const S* const source = spectra + alias.source_row(band, link) * channels + pack.channel;
        const Pack<S> x = load<kPack<S>>(source);
        const Pack<S> y = load<kPack<S>>(source + channels).times(alias.imaginary_sign);
        const auto filter = load_chunk<Functions>(alias.filter(band, chunks, link) + chunk * chunks.stride());
        DISCOSPHERE_UNROLL
        for (int f = 0; f < Functions; ++f) {
          const S value = (odd >> f & 1U) != 0 ? alias.odd_sign * filter[f] : filter[f];
          real[f].add(value, x);
          imaginary[f].add(value, y);
        }
      }
    }

    T* const row = matrix + 2 * (index * modes_of(band.target_nlon) + mode) * columns.size() + pack.column;
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) {
      if (first + f >= columns.functions) continue;
      T* const to = row + (first + f) * columns.padded_width;
      // Times i, the parts change places.
      const bool turned = (odd >> f & 1U) != 0;
      store_sums(turned ? to + columns.size() : to, real[f]);
      store_sums(turned ? to : to + columns.size(), imaginary[f].times(turned ? -1 : 1));
    }
  }
};

template <class S>
struct ContractModes {
  static constexpr int kThreads = kModeThreads;
  static constexpr int kResidentBlocks = 6;

  ModeBand band;
  FunctionChunks chunks;
  const S* matrix;
  S* spectra;

  DISCOSPHERE_DEVICE void operator()() const {
    const Columns& columns = band.columns;
    int64_t index = item_index(kThreads);
    const ChannelPack<S> pack(columns, peel(index, pack_count(columns, kPack<S>)));
    const int64_t mode = peel(index, modes_of(band.target_nlon));
    const int64_t slot = band.targets.begin + index;
    if (slot >= band.targets.end) return;

    const int64_t channels = columns.filtered().padded_size();
    S* const to = spectra + 2 * (index * modes_of(band.target_nlon) + mode) * channels + pack.channel;
    Pack<S> real = load<kPack<S>>(to);
    Pack<S> imaginary = load<kPack<S>>(to + channels);
    for (int64_t n = mode; n < band.circle; n += band.target_nlon) {
      const Alias<S> alias(band, n);
      for (int i = band.link_begin[slot]; i < band.link_begin[slot + 1]; ++i) {
        const Link link = band.links[i];
        if (!is_held(band, link)) continue;
        add_link(alias, alias.filter(band, chunks, link),
                 matrix + alias.source_row(band, link) * columns.size() + pack.column, real, imaginary);
      }
    }
    store(to, real);
    store(to + channels, imaginary);
  }

  DISCOSPHERE_DEVICE void add_link(const Alias<S>& alias, const S* filter, const S* row, Pack<S>& real,
                                   Pack<S>& imaginary) const {
    const Columns& columns = band.columns;
    for (int64_t first = 0; first < columns.functions; first += chunks.size, filter += chunks.stride()) {
      const auto count = static_cast<int>(smaller(chunks.size, columns.functions - first));
      DISCOSPHERE_UNROLL_TWICE
      for (int f = 0; f < count; ++f, row += columns.padded_width) {
        // (x + iy) · i = −y + ix
        const bool odd = band.odd[first + f] != 0;
        const S value = load_one(filter + f);
        const S for_x = odd ? alias.odd_sign * value : value;
        const S for_y = alias.imaginary_sign * for_x;
        real.add(odd ? -for_y : for_x, load<kPack<S>>(odd ? row + columns.size() : row));
        imaginary.add(odd ? for_x : for_y, load<kPack<S>>(odd ? row : row + columns.size()));
      }
    }
  }
};

template <class S>
int64_t mode_packs(const ModeBand& band) {
  return band.targets.size() * modes_of(band.target_nlon) * pack_count(band.columns, kPack<S>);
}

}  // namespace

void expand_modes(const Gpu& gpu, const ModeBand& band, const void* spectra, void* matrix) {
  const FunctionChunks chunks = FunctionChunks::of(band.columns.functions);
  with_stored_type(band.element, [&]<class T>(T) {
    with_chunk_size(chunks, [&](auto size) {
      launch_items(gpu, mode_packs<Sum<T>>(band) * chunks.count,
                   ExpandModes<T, decltype(size)::value>{band, chunks, static_cast<const Sum<T>*>(spectra),
                                                         static_cast<T*>(matrix)});
    });
  });
}

void contract_modes(const Gpu& gpu, const ModeBand& band, const void* matrix, void* spectra) {
  with_sum_type(band.element, [&]<class S>(S) {
    launch_items(gpu, mode_packs<S>(band),
                 ContractModes<S>{band, FunctionChunks::of(band.columns.functions),
                                  static_cast<const S*>(matrix), static_cast<S*>(spectra)});
  });
}

}  // namespace discosphere::detail::gpu
