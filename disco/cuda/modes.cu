// Between the filtered grid's spectra and the expanded matrix. mode_alias.h has the mathematics.
#include <discosphere/disco/cuda/mode_alias.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kModeThreads = 128;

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
    const unsigned odd = odd_functions<Functions>(band, first);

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
