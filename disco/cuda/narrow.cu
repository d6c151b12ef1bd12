// Mixing for many groups of a few channels, where a matrix product per group would leave tensor cores all but
// empty. Threads lie along the channels of all groups, and each keeps a small tile of sums to spare loads.
#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/gpu/packs.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kNarrowThreads = 128;
constexpr int kRows = 4;
constexpr int kFunctions = FunctionChunks::kLarge;

constexpr int64_t row_tiles(const NarrowMixing& mixing) { return (mixing.rows + kRows - 1) / kRows; }
constexpr int64_t function_tiles(const NarrowMixing& mixing) {
  return (mixing.columns.functions + kFunctions - 1) / kFunctions;
}

template <class T>
struct MixNarrow {
  static constexpr int kThreads = kNarrowThreads;
  static constexpr int kResidentBlocks = std::is_same_v<T, double> ? 3 : 4;

  NarrowMixing mixing;
  const T* matrix;
  const T* weight;
  const T* bias;
  T* mixed;

  DISCOSPHERE_DEVICE void operator()() const {
    const Columns& columns = mixing.columns;
    const int64_t channels = mixing.groups * mixing.mixed_channels;
    int64_t index = item_index(kThreads);
    const int64_t channel = peel(index, channels);
    const int64_t row = index * kRows;
    if (row >= mixing.rows) return;

    const T* const from =
        matrix + row * columns.size() + channel / mixing.mixed_channels * mixing.filtered_channels;
    Values<Sum<T>, kRows> sums{};
    for (int64_t k = 0; k < columns.functions; ++k) {
      DISCOSPHERE_UNROLL_TWICE
      for (int64_t s = 0; s < mixing.filtered_channels; ++s) {
        const Sum<T> factor =
            widen(load_one(weight + (k * mixing.filtered_channels + s) * channels + channel));
        DISCOSPHERE_UNROLL
        for (int r = 0; r < kRows; ++r) {
          if (row + r >= mixing.rows) continue;
          sums[r] += factor * widen(load_one(from + r * columns.size() + k * columns.padded_width + s));
        }
      }
    }
    const Sum<T> offset = bias != nullptr ? widen(load_one(bias + channel)) : 0;
    DISCOSPHERE_UNROLL
    for (int r = 0; r < kRows; ++r) {
      if (row + r < mixing.rows)
        store_one(mixed + (row + r) * channels + channel, narrow<T>(sums[r] + offset));
    }
  }
};

template <class T>
struct SpreadNarrow {
  static constexpr int kThreads = kNarrowThreads;
  static constexpr int kResidentBlocks = std::is_same_v<T, double> ? 3 : 4;

  NarrowMixing mixing;
  const T* mixed;
  const T* weight;
  T* matrix;

  DISCOSPHERE_DEVICE void operator()() const {
    const Columns& columns = mixing.columns;
    const int64_t mixed_channels = mixing.groups * mixing.mixed_channels;
    int64_t index = item_index(kThreads);
    const int64_t channel = peel(index, columns.padded_width);
    const int64_t first = peel(index, function_tiles(mixing)) * kFunctions;
    const int64_t row = index * kRows;
    if (row >= mixing.rows) return;

    Values<Values<Sum<T>, kRows>, kFunctions> sums{};
    const int64_t terms = channel < columns.width ? mixing.mixed_channels : 0;
    const int64_t start = row * mixed_channels + channel / mixing.filtered_channels * mixing.mixed_channels;
    DISCOSPHERE_KEEP_ROLLED
    for (int64_t t = 0; t < terms; ++t) {
      Values<Sum<T>, kRows> values{};
      DISCOSPHERE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (row + r < mixing.rows) values[r] = widen(load_one(mixed + start + r * mixed_channels + t));
      }
      DISCOSPHERE_UNROLL
      for (int f = 0; f < kFunctions; ++f) {
        if (first + f >= columns.functions) continue;
        const int64_t at = (t * columns.functions + first + f) * columns.width + channel;
        sums[f].add(widen(load_one(weight + at)), values);
      }
    }
    T* const to = matrix + row * columns.size() + first * columns.padded_width + channel;
    DISCOSPHERE_UNROLL
    for (int f = 0; f < kFunctions; ++f) {
      DISCOSPHERE_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (first + f >= columns.functions || row + r >= mixing.rows) continue;
        store_one(to + r * columns.size() + f * columns.padded_width, narrow<T>(sums[f][r]));
      }
    }
  }
};

// Each sum belongs to one thread, so the result does not depend on the order of the threads.
template <class T>
struct CorrelateNarrow {
  static constexpr int kThreads = kNarrowThreads;
  static constexpr int kResidentBlocks = std::is_same_v<T, double> ? 3 : 4;

  NarrowMixing mixing;
  const T* matrix;
  const T* mixed;
  int64_t parts;
  Sum<T>* totals;

  DISCOSPHERE_DEVICE void operator()() const {
    const Columns& columns = mixing.columns;
    int64_t part = item_index(kThreads);
    const int64_t channel = peel(part, columns.width);
    const int64_t t = peel(part, mixing.mixed_channels);
    const int64_t first = peel(part, function_tiles(mixing)) * kFunctions;
    if (part >= parts) return;

    const int64_t mixed_channel = channel / mixing.filtered_channels * mixing.mixed_channels + t;
    Values<Sum<T>, kFunctions> sums{};
    DISCOSPHERE_UNROLL_TWICE
    for (int64_t row = part; row < mixing.rows; row += parts) {
      const Sum<T> factor =
          widen(load_one(mixed + row * mixing.groups * mixing.mixed_channels + mixed_channel));
      const T* const from = matrix + row * columns.size() + first * columns.padded_width + channel;
      DISCOSPHERE_UNROLL
      for (int f = 0; f < kFunctions; ++f) {
        if (first + f < columns.functions)
          sums[f] += factor * widen(load_one(from + f * columns.padded_width));
      }
    }
    Sum<T>* const to =
        totals + ((part * mixing.mixed_channels + t) * columns.functions + first) * columns.width + channel;
    DISCOSPHERE_UNROLL
    for (int f = 0; f < kFunctions; ++f) {
      if (first + f >= columns.functions) continue;
      store_one(to + f * columns.width, load_one(to + f * columns.width) + sums[f]);
    }
  }
};

}  // namespace

void mix_narrow(const Gpu& gpu, const NarrowMixing& mixing, const void* matrix, const void* weight,
                const void* bias, void* mixed) {
  with_stored_type(mixing.element, [&]<class T>(T) {
    launch_items(gpu, row_tiles(mixing) * mixing.groups * mixing.mixed_channels,
                 MixNarrow<T>{mixing, static_cast<const T*>(matrix), static_cast<const T*>(weight),
                              static_cast<const T*>(bias), static_cast<T*>(mixed)});
  });
}

void spread_narrow(const Gpu& gpu, const NarrowMixing& mixing, const void* mixed, const void* weight,
                   void* matrix) {
  with_stored_type(mixing.element, [&]<class T>(T) {
    launch_items(gpu, row_tiles(mixing) * function_tiles(mixing) * mixing.columns.padded_width,
                 SpreadNarrow<T>{mixing, static_cast<const T*>(mixed), static_cast<const T*>(weight),
                                 static_cast<T*>(matrix)});
  });
}

void correlate_narrow(const Gpu& gpu, const NarrowMixing& mixing, const void* matrix, const void* mixed,
                      int64_t parts, void* sums) {
  with_stored_type(mixing.element, [&]<class T>(T) {
    launch_items(gpu, parts * function_tiles(mixing) * mixing.mixed_channels * mixing.columns.width,
                 CorrelateNarrow<T>{mixing, static_cast<const T*>(matrix), static_cast<const T*>(mixed),
                                    parts, static_cast<Sum<T>*>(sums)});
  });
}

}  // namespace discosphere::detail::gpu
