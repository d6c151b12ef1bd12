// The spectral form for groups with one filtered channel, as in FourCastNet 3's encoder and decoder. A mode's
// row of the expanded matrix is then a few numbers per group, which one thread can hold. mode_alias.h has the
// mathematics.
#include <discosphere/disco/cuda/fused_kernels.h>
#include <discosphere/disco/cuda/mode_alias.h>

namespace discosphere::detail::gpu {
namespace {

// One mode of one group under each function, as real and imaginary part.
template <int Functions>
struct FunctionModes {
  static constexpr int kPacks = (Functions + 1) / 2;
  static constexpr int kSize = kPacks * kPack<float>;

  Values<float, kSize> parts{};

  // Adds (x + iy) times each function's factor.
  template <class Factors>
  DISCOSPHERE_DEVICE void add(const Factors& factors, float x, float y) {
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) {
      parts[2 * f] += factors[f] * x;
      parts[2 * f + 1] += factors[f] * y;
    }
  }

  // The real and the imaginary part of the sum over the functions.
  template <class Factors>
  DISCOSPHERE_DEVICE Values<float, 2> dot(const Factors& factors) const {
    Values<float, 2> sum{};
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) sum.add(factors[f], {parts[2 * f], parts[2 * f + 1]});
    return sum;
  }

  // Conjugated as the alias needs, and with the factor ±i that the table leaves out of the odd functions.
  DISCOSPHERE_DEVICE FunctionModes turned(const Alias<float>& alias, unsigned odd) const {
    FunctionModes result;
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) {
      const float x = parts[2 * f];
      const float y = alias.imaginary_sign * parts[2 * f + 1];
      const bool is_odd = (odd >> f & 1U) != 0;
      result.parts[2 * f] = is_odd ? -alias.odd_sign * y : x;
      result.parts[2 * f + 1] = is_odd ? alias.odd_sign * x : y;
    }
    return result;
  }
};

// Up to ModeMixing::kMostFunctions, a table's row has no padding between its functions.
template <int Functions>
DISCOSPHERE_DEVICE auto load_filter(const ModeBand& band, const Alias<float>& alias, Link link) {
  return load_chunk<Functions>(alias.filter(band, FunctionChunks{Functions, 1}, link));
}

template <int Functions>
DISCOSPHERE_DEVICE Values<float, Functions> load_weights(const ModeMixing& mixing, int group, int mixed) {
  const auto functions = static_cast<int>(mixing.band.columns.functions);
  const float* const first = mixing.weight + int64_t{mixed} * functions * mixing.groups + group;
  Values<float, Functions> weights{};
  DISCOSPHERE_UNROLL
  for (int f = 0; f < Functions; ++f) {
    if (f < functions) weights[f] = load_one(first + int64_t{f} * mixing.groups);
  }
  return weights;
}

// A cell is one mode of one ring. A tile is some consecutive cells, for a share of the groups.
struct CellTiles {
  static constexpr int kThreads = ModeMixing::kMostMixed;
  static constexpr int kResidentBlocks = 2;

  int shares;
  int block_groups;
  int block_cells;
  int abreast;  // cells that the threads mix side by side
  int step;     // from one tile of a block to its next

  CellTiles(const Gpu& gpu, int64_t groups, int64_t mixed_channels)
      : shares(static_cast<int>(ceil_div(groups, kThreads / mixed_channels))),
        block_groups(static_cast<int>(ceil_div(groups, shares))),
        block_cells(kThreads / block_groups),
        abreast(static_cast<int>(block_cells / mixed_channels)),
        step(larger(gpu.multiprocessors * kResidentBlocks / shares, 1)) {}
};

// First a thread expands one group of one cell into shared memory. Then it takes one mixed channel, whose
// weights and gradient stay in its registers, through several cells.
template <int Functions>
struct ExpandAndMixModes {
  using Modes = FunctionModes<Functions>;
  static constexpr int kThreads = CellTiles::kThreads;
  static constexpr int kResidentBlocks = CellTiles::kResidentBlocks;
  static constexpr int kStride = (Modes::kPacks | 1) * kPack<float>;  // odd, against bank conflicts

  ModeMixing mixing;
  CellTiles tiles;
  const float* filtered;
  float* mixed;
  const float* factors;
  float* parts;

  DISCOSPHERE_DEVICE void operator()() const {
    const ModeBand& band = mixing.band;
    int64_t part = block_index();
    const int first_group = static_cast<int>(peel(part, tiles.shares)) * tiles.block_groups;
    const int64_t cells = band.targets.size() * modes_of(band.target_nlon);
    auto* const matrix = static_cast<float*>(shared_memory());
    const unsigned odd = odd_functions<Functions>(band);

    const int all_mixed = mixing.groups * mixing.mixed_channels;
    const int block_mixed = tiles.block_groups * mixing.mixed_channels;
    const int place = thread_index() / block_mixed;
    const int channel = first_group * mixing.mixed_channels + thread_index() % block_mixed;
    const int own_group = channel / mixing.mixed_channels;
    const bool mixes = place < tiles.abreast && channel < all_mixed;
    Values<float, Functions> weights{};
    if (mixes && mixed != nullptr)
      weights = load_weights<Functions>(mixing, own_group, channel % mixing.mixed_channels);

    Values<float, Functions> gradient{};
    for (int64_t first = part * tiles.block_cells; first < cells;
         first += int64_t{tiles.step} * tiles.block_cells) {
      const auto count = static_cast<int>(smaller<int64_t>(tiles.block_cells, cells - first));
      const int group = first_group + thread_index() % tiles.block_groups;
      if (thread_index() < count * tiles.block_groups && group < mixing.groups) {
        store(matrix + thread_index() * kStride,
              expand(first + thread_index() / tiles.block_groups, group, odd).parts);
      }
      barrier();
      const auto first_mode = static_cast<int>(first % modes_of(band.target_nlon));
      for (int n = place; mixes && n < count; n += tiles.abreast) {
        const Modes modes{
            load<Modes::kSize>(matrix + (n * tiles.block_groups + own_group - first_group) * kStride)};
        const int64_t offset = 2 * (first + n) * all_mixed + channel;
        if (mixed != nullptr) {
          const Values<float, 2> sum = modes.dot(weights);
          store_one(mixed + offset, sum[0]);
          store_one(mixed + offset + all_mixed, sum[1]);
        }
        if (factors == nullptr) continue;
        // A mode with a conjugate twin counts twice.
        const int mode = (first_mode + n) % static_cast<int>(modes_of(band.target_nlon));
        const float twins = mode == 0 || 2 * int64_t{mode} == band.target_nlon ? 1 : 2;
        const float x = twins * load_one(factors + offset);
        const float y = twins * load_one(factors + offset + all_mixed);
        DISCOSPHERE_UNROLL
        for (int f = 0; f < Functions; ++f)
          gradient[f] += x * modes.parts[2 * f] + y * modes.parts[2 * f + 1];
      }
      barrier();
    }

    if (!mixes || factors == nullptr) return;
    float* const total =
        parts + (part * tiles.abreast + place) * band.columns.functions * all_mixed + channel;
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) {
      float* const to = total + int64_t{f} * all_mixed;
      if (f < band.columns.functions) store_one(to, load_one(to) + gradient[f]);
    }
  }

  DISCOSPHERE_DEVICE Modes expand(int64_t cell, int group, unsigned odd) const {
    const ModeBand& band = mixing.band;
    const int64_t mode = peel(cell, modes_of(band.target_nlon));
    const int64_t slot = band.targets.begin + cell;
    const int64_t channels = band.columns.padded_width;
    Modes sums;
    for (int64_t n = mode; n < band.circle; n += band.target_nlon) {
      const Alias<float> alias(band, n);
      Modes of_alias;
      for (int i = band.link_begin[slot]; i < band.link_begin[slot + 1]; ++i) {
        const Link link = band.links[i];
        if (!is_held(band, link)) continue;
        const float* const source = filtered + alias.source_row(band, link) * channels + group;
        of_alias.add(load_filter<Functions>(band, alias, link), load_one(source),
                     load_one(source + channels));
      }
      sums.parts.add(1, of_alias.turned(alias, odd).parts);
    }
    return sums;
  }
};

// A thread takes one mode of one group, on a run of target rings. It spreads each source ring that reaches
// them once, and adds it to their sums, which it keeps in shared memory.
template <int Functions>
struct SpreadAndContractModes {
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 5;
  static constexpr int kLongestRun = 32;

  ModeMixing mixing;
  const int32_t* source_link_begin;
  const Link* source_links;
  const float* mixed;
  float* filtered;
  int run_length;
  bool aligned;  // the mixed spectra, for loads of four

  DISCOSPHERE_DEVICE void operator()() const {
    const ModeBand& band = mixing.band;
    int64_t index = item_index(kThreads);
    const auto group = static_cast<int>(peel(index, mixing.groups));
    const int64_t mode = peel(index, modes_of(band.target_nlon));
    if (index * run_length >= band.targets.size()) return;
    const auto first = static_cast<int>(band.targets.begin + index * run_length);
    const int count = smaller(run_length, static_cast<int>(band.targets.end) - first);

    float* const sums = static_cast<float*>(shared_memory()) + thread_index();  // [ring][part][thread]
    auto begin = static_cast<int>(band.sources.end);
    int end = 0;
    for (int ring = 0; ring < count; ++ring) {
      store_one(sums + 2 * ring * kThreads, 0);
      store_one(sums + (2 * ring + 1) * kThreads, 0);
      const int32_t* const links = band.link_begin + first + ring;
      if (links[0] == links[1]) continue;
      begin = smaller(begin, band.links[links[0]].slot);
      end = larger(end, band.links[links[1] - 1].slot + 1);
    }

    const unsigned odd = odd_functions<Functions>(band);
    for (int64_t n = mode; n < band.circle; n += band.target_nlon) {
      const Alias<float> alias(band, n);
      for (int source = begin; source < end; ++source) {
        const FunctionModes<Functions> modes =
            spread(alias.source_row(band, {source, 0}), group).turned(alias, odd);
        for (int i = source_link_begin[source]; i < source_link_begin[source + 1]; ++i) {
          const Link link = source_links[i];
          if (link.slot < first || link.slot >= first + count) continue;
          const Values<float, 2> term = modes.dot(load_filter<Functions>(band, alias, link));
          float* const sum = sums + 2 * (link.slot - first) * kThreads;
          store_one(sum, load_one(sum) + term[0]);
          store_one(sum + kThreads, load_one(sum + kThreads) + term[1]);
        }
      }
    }

    for (int line = 0; line < 2 * count; ++line) {
      const int64_t cell = (index * run_length + line / 2) * modes_of(band.target_nlon) + mode;
      store_one(filtered + (2 * cell + line % 2) * band.columns.padded_width + group,
                load_one(sums + line * kThreads));
    }
  }

  DISCOSPHERE_DEVICE FunctionModes<Functions> spread(int64_t row, int group) const {
    const int width = mixing.mixed_channels;
    const float* const real = mixed + (row * mixing.groups + group) * width;
    FunctionModes<Functions> modes;
    DISCOSPHERE_KEEP_ROLLED
    for (int channel = 0; channel < width; channel += kPack<float>) {
      const Pack<float> x = load_four(real + channel, width - channel, aligned);
      const Pack<float> y = load_four(real + mixing.groups * width + channel, width - channel, aligned);
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kPack<float>; ++i) {
        if (channel + i < width) modes.add(load_weights<Functions>(mixing, group, channel + i), x[i], y[i]);
      }
    }
    return modes;
  }
};

// Calls `visit` with the size of a table's row, less any padding of nine functions, as a constant.
template <class Visit>
void with_function_count(int64_t functions, const Visit& visit) {
  if (functions > FunctionChunks::kLarge)
    return visit(std::integral_constant<int, ModeMixing::kMostFunctions>());
  with_chunk_size(FunctionChunks::of(functions), visit);
}

}  // namespace

int64_t mode_gradient_parts(const Gpu& gpu, int64_t groups, int64_t mixed_channels) {
  const CellTiles tiles(gpu, groups, mixed_channels);
  return int64_t{tiles.step} * tiles.abreast;
}

// NOLINTBEGIN(readability-non-const-parameter): the kernels write there
void expand_and_mix_modes(const Gpu& gpu, const ModeMixing& mixing, const float* filtered, float* mixed,
                          const float* factors, float* parts) {
  const CellTiles tiles(gpu, mixing.groups, mixing.mixed_channels);
  const int64_t cells = mixing.band.targets.size() * modes_of(mixing.band.target_nlon);
  const int64_t blocks = smaller<int64_t>(tiles.step, ceil_div(cells, tiles.block_cells)) * tiles.shares;
  with_function_count(mixing.band.columns.functions, [&](auto count) {
    using Kernel = ExpandAndMixModes<decltype(count)::value>;
    launch(gpu, blocks, sizeof(float) * Kernel::kThreads * Kernel::kStride,
           Kernel{mixing, tiles, filtered, mixed, factors, parts});
  });
}

void spread_and_contract_modes(const Gpu& gpu, const ModeMixing& mixing, const int32_t* source_link_begin,
                               const Link* source_links, const float* mixed, float* filtered) {
  const int64_t rings = mixing.band.targets.size();
  const int64_t ring_threads = mixing.groups * modes_of(mixing.band.target_nlon);
  with_function_count(mixing.band.columns.functions, [&](auto count) {
    using Kernel = SpreadAndContractModes<decltype(count)::value>;
    // Neighbouring runs both spread the rings between them, so runs are as long as still fills the card.
    const int64_t card_threads = int64_t{gpu.multiprocessors} * Kernel::kResidentBlocks * Kernel::kThreads;
    const int64_t runs = larger(ceil_div(rings, Kernel::kLongestRun), card_threads / ring_threads);
    const int64_t length = ceil_div(rings, runs);
    launch(gpu, ceil_div(ceil_div(rings, length) * ring_threads, Kernel::kThreads),
           sizeof(float) * 2 * length * Kernel::kThreads,
           Kernel{mixing, source_link_begin, source_links, mixed, filtered, static_cast<int>(length),
                  is_packed(mixed, mixing.mixed_channels, Element::Float32)});
  });
}
// NOLINTEND(readability-non-const-parameter)

}  // namespace discosphere::detail::gpu
