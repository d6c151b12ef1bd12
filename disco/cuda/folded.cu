// The direct form for narrow groups, with no expanded matrix at all. A pair of a mixed and a filtered channel
// has one filter, Σ_k weight_k · ψ_k. A thread takes one pair, forms that filter tap by tap, and applies it
// to several points. Threads lie along the pairs and then along the points, which is the order of memory.
#include <discosphere/basis/cuda/tile_thread.h>
#include <discosphere/disco/cuda/fused_kernels.h>

#include <numeric>

namespace discosphere::detail::gpu {
namespace {

constexpr int kThreadPoints = 8;
constexpr int kSlots = FoldedTile::kSlots;

// An item is a block's points: some of one ring, all of one phase, so that they have the same taps.
struct FoldedLayout {
  DirectPass pass;
  FunctionChunks chunks;
  int all_mixed;    // channels of all groups
  int shares;       // of those
  int block_mixed;  // in one share
  int block_pairs;
  int abreast;  // points that the threads take side by side
  int periods;  // points of one phase
  int stretches;

  explicit FoldedLayout(const DirectPass& of_pass)
      : pass(of_pass),
        chunks(FunctionChunks::of(pass.functions)),
        all_mixed(pass.groups * pass.mixed_channels),
        shares(static_cast<int>(ceil_div(all_mixed, FoldedTile::kThreads / pass.filtered_channels))),
        block_mixed(static_cast<int>(ceil_div(all_mixed, shares))),
        block_pairs(block_mixed * pass.filtered_channels),
        abreast(FoldedTile::kThreads / block_pairs),
        periods(static_cast<int>(pass.tiling.target.nlon / pass.tiling.phases)),
        stretches(static_cast<int>(ceil_div(periods, int64_t{abreast} * kThreadPoints))) {}

  constexpr int64_t items() const {
    return pass.tiling.tile_count * pass.filtered.batch * stretches * pass.tiling.phases;
  }
  constexpr int walks() const { return static_cast<int>((chunks.row_size() + kSlots - 1) / kSlots); }

  // The function in a slot of a table's row; negative for padding.
  DISCOSPHERE_DEVICE int function_at(int slot) const {
    const auto stride = static_cast<int>(chunks.stride());
    const auto size = static_cast<int>(chunks.size);
    const int function = slot / stride * size + slot % stride;
    return slot % stride < size && function < pass.functions ? function : -1;
  }
};

struct ChannelPair {
  int place;     // among the points abreast
  int mixed;     // counting all groups' channels
  int filtered;  // within the group
  bool exists;   // false for a thread that is left over

  DISCOSPHERE_DEVICE ChannelPair(const FoldedLayout& layout, int share)
      : place(thread_index() / layout.block_pairs),
        mixed(share * layout.block_mixed +
              thread_index() % layout.block_pairs / layout.pass.filtered_channels),
        filtered(thread_index() % layout.pass.filtered_channels),
        exists(place < layout.abreast && mixed < layout.all_mixed) {}
};

template <class T>
class FoldedItem {
 public:
  DISCOSPHERE_DEVICE FoldedItem(const FoldedLayout& layout, int64_t index)
      : layout_(layout),
        phase_(static_cast<int>(peel(index, layout.pass.tiling.phases))),
        first_(static_cast<int>(peel(index, layout.stretches)) * layout.abreast * kThreadPoints),
        sample_(peel(index, layout.pass.filtered.batch)),
        tile_(layout.pass.tiling.tiles[index]) {}

  DISCOSPHERE_DEVICE bool has_point(int number) const { return first_ + number < layout_.periods; }

  DISCOSPHERE_DEVICE int64_t mixed_offset(int number, int channel) const {
    const Tiling& tiling = layout_.pass.tiling;
    const int point = phase_ + (first_ + number) * tiling.phases;
    return ((sample_ * tiling.target.nlat + tile_.ring) * tiling.target.nlon + point) * layout_.all_mixed +
           channel;
  }

  // Calls visit(the tap's slots of this walk, the filtered field there for each of the thread's points). A
  // point past the ring's end reads zeros.
  template <class Visit>
  DISCOSPHERE_DEVICE void for_each_tap(const ChannelPair& pair, int walk, const Visit& visit) const {
    const DirectPass& pass = layout_.pass;
    const Tiling& tiling = pass.tiling;
    const auto nlon = static_cast<int>(tiling.source.nlon);
    const auto channels = static_cast<int>(pass.filtered.channels);
    const auto row_size = static_cast<int>(layout_.chunks.row_size());
    const int ring_size = nlon * channels;
    const int between_points = layout_.abreast * tiling.shift % nlon * channels;
    const auto east = [&](int offset, int step) {
      return offset + step - (offset + step < ring_size ? 0 : ring_size);
    };
    const int points = (layout_.periods - first_ - pair.place + layout_.abreast - 1) / layout_.abreast;
    const RunFinder runs(tiling, phase_ + (first_ + pair.place) * tiling.phases);
    for (int arc = tile_.arc_begin; arc < tile_.arc_end; ++arc) {
      const RingRun run = runs.on(tiling, arc);
      const T* const ring = reinterpret_cast<const T*>(pass.filtered.data) +
                            (sample_ * tiling.source.nlat + run.ring) * ring_size +
                            pair.mixed / pass.mixed_channels * pass.filtered_channels + pair.filtered;
      Values<int, kThreadPoints> offsets;
      offsets[0] = run.first % nlon * channels;
      DISCOSPHERE_UNROLL
      for (int j = 1; j < kThreadPoints; ++j) offsets[j] = east(offsets[j - 1], between_points);
      DISCOSPHERE_KEEP_ROLLED
      for (int n = 0; n < run.length; ++n) {
        Values<float, kThreadPoints> numbers{};
        DISCOSPHERE_UNROLL
        for (int j = 0; j < kThreadPoints; ++j) {
          if (j < points) numbers[j] = widen(load_one(ring + offsets[j]));
          offsets[j] = east(offsets[j], channels);
        }
        const int64_t tap = run.tap + int64_t{n} * tiling.tap_step;
        visit(load<kSlots>(pass.values + tap * row_size + walk * kSlots, row_size - walk * kSlots), numbers);
      }
    }
  }

 private:
  const FoldedLayout& layout_;
  int phase_;
  int first_;  // counting the points of the phase
  int64_t sample_;
  Tile tile_;
};

template <class T>
struct FoldAndGather {
  static constexpr int kThreads = FoldedTile::kThreads;
  static constexpr int kResidentBlocks = 3;

  FoldedLayout layout;
  WeightStrides strides;
  const T* weight;
  const T* bias;
  T* mixed;
  int threads_per_bank;  // gcd(filtered channels, 32)

  DISCOSPHERE_DEVICE void operator()() const {
    const DirectPass& pass = layout.pass;
    int64_t index = block_index();
    const auto share = static_cast<int>(peel(index, layout.shares));
    const FoldedItem<T> item(layout, index);
    const ChannelPair pair(layout, share);
    auto* const terms = static_cast<float*>(shared_memory());  // [point][pair]
    if (pair.exists && item.has_point(pair.place)) {
      Values<float, kThreadPoints> sums{};
      for (int walk = 0; walk < layout.walks(); ++walk) {
        Values<float, kSlots> weights{};
        DISCOSPHERE_UNROLL
        for (int slot = 0; slot < kSlots; ++slot) {
          const int function = layout.function_at(walk * kSlots + slot);
          if (function < 0) continue;
          weights[slot] = widen(
              load_one(weight + strides.offset(pair.mixed / pass.mixed_channels,
                                               pair.mixed % pass.mixed_channels, pair.filtered, function)));
        }
        item.for_each_tap(pair, walk, [&](const auto& values, const auto& numbers) {
          sums.add(weights.dot(values), numbers);
        });
      }
      DISCOSPHERE_UNROLL
      for (int j = 0; j < kThreadPoints; ++j)
        store_one(terms + j * layout.abreast * layout.block_pairs + thread_index(), sums[j]);
    }
    barrier();

    // Threads whose terms start in one bank begin at different terms.
    const int start = thread_index() % kWarpSize * threads_per_bank / kWarpSize;
    for (int i = thread_index(); i < kThreadPoints * layout.abreast * layout.block_mixed; i += kThreads) {
      const int point = i / layout.block_mixed;
      const int channel = share * layout.block_mixed + i % layout.block_mixed;
      if (!item.has_point(point) || channel >= layout.all_mixed) continue;
      float sum = 0;
      for (int n = start; n < start + pass.filtered_channels; ++n)
        sum += load_one(terms + i * pass.filtered_channels +
                        (n < pass.filtered_channels ? n : n - pass.filtered_channels));
      if (bias != nullptr) sum += widen(load_one(bias + channel));
      store_one(mixed + item.mixed_offset(point, channel), narrow<T>(sum));
    }
  }
};

// A block goes through every `item_step`-th item. Each place abreast has a part of its own.
template <class T>
struct CorrelateFolded {
  static constexpr int kThreads = FoldedTile::kThreads;
  static constexpr int kResidentBlocks = 2;

  FoldedLayout layout;
  const T* mixed;
  float* parts;
  int64_t item_step;

  DISCOSPHERE_DEVICE void operator()() const {
    const DirectPass& pass = layout.pass;
    int64_t first = block_index();
    const auto walk = static_cast<int>(peel(first, layout.walks()));
    const ChannelPair pair(layout, static_cast<int>(peel(first, layout.shares)));
    if (!pair.exists) return;
    Values<float, kSlots> sums{};
    for (int64_t index = first; index < layout.items(); index += item_step) {
      const FoldedItem<T> item(layout, index);
      if (!item.has_point(pair.place)) continue;
      Values<float, kThreadPoints> factors{};
      DISCOSPHERE_UNROLL
      for (int j = 0; j < kThreadPoints; ++j) {
        const int point = j * layout.abreast + pair.place;
        if (item.has_point(point)) factors[j] = widen(load_one(mixed + item.mixed_offset(point, pair.mixed)));
      }
      // Summing each item apart keeps the rounding of a long sum small.
      Values<float, kSlots> of_item{};
      item.for_each_tap(pair, walk, [&](const auto& values, const auto& numbers) {
        of_item.add(factors.dot(numbers), values);
      });
      sums.add(1, of_item);
    }
    DISCOSPHERE_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const int function = layout.function_at(walk * kSlots + slot);
      if (function < 0) continue;
      const int64_t row = (first * layout.abreast + pair.place) * pass.functions + function;
      store_one(parts + (row * layout.all_mixed + pair.mixed) * pass.filtered_channels + pair.filtered,
                sums[slot]);
    }
  }
};

// As many blocks as run at once.
int64_t item_step(const Gpu& gpu, const FoldedLayout& layout) {
  const int64_t blocks = int64_t{gpu.multiprocessors} * CorrelateFolded<float>::kResidentBlocks;
  return larger<int64_t>(smaller(blocks / (int64_t{layout.shares} * layout.walks()), layout.items()), 1);
}

}  // namespace

void fold_and_gather(const Gpu& gpu, const DirectPass& pass, const WeightStrides& strides, const void* weight,
                     const void* bias, Field mixed) {
  const FoldedLayout layout(pass);
  with_float_sums(mixed.element, [&]<class T>(T) {
    launch(gpu, layout.items() * layout.shares, sizeof(float) * kThreadPoints * FoldedTile::kThreads,
           FoldAndGather<T>{layout, strides, static_cast<const T*>(weight), static_cast<const T*>(bias),
                            reinterpret_cast<T*>(mixed.data), std::gcd(pass.filtered_channels, kWarpSize)});
  });
}

int64_t folded_gradient_parts(const Gpu& gpu, const DirectPass& pass) {
  const FoldedLayout layout(pass);
  return item_step(gpu, layout) * layout.abreast;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes there
void correlate_folded(const Gpu& gpu, const DirectPass& pass, ConstField mixed, float* parts) {
  const FoldedLayout layout(pass);
  const int64_t step = item_step(gpu, layout);
  with_float_sums(mixed.element, [&]<class T>(T) {
    launch(gpu, step * layout.shares * layout.walks(), 0,
           CorrelateFolded<T>{layout, reinterpret_cast<const T*>(mixed.data), parts, step});
  });
}

}  // namespace discosphere::detail::gpu
