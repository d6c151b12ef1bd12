// The walk over a tile's pairs of points on regular grids, which the scalar attention kernels share.
//
// A block takes one head of one tile. On each arc, the tile's runs overlap and together form one window. The
// block stages that window's rows of two or more fields in shared memory, a chunk at a time, and each thread
// group then goes through its own run.
#pragma once

#include <discosphere/attention/cuda/head.h>
#include <discosphere/attention/cuda/softmax.h>

#include <bit>

namespace discosphere::detail::gpu {

inline constexpr int kAttentionThreads = 128;
inline constexpr int kWideParts = kMaxHeadWidth / (kWarpSize * kPartChannels);

// Four blocks leave 128 registers to a thread, and two leave all 255.
template <class S, int Parts>
inline constexpr int kAttentionBlocks = std::is_same_v<S, float> && Parts == 1 ? 4 : 2;

struct HeadShape {
  int parts;  // per thread
  int lanes;

  explicit HeadShape(int64_t width)
      : parts(width <= int64_t{kWarpSize} * kPartChannels ? 1 : kWideParts),
        lanes(static_cast<int>(
            std::bit_ceil(static_cast<uint64_t>(ceil_div(width, int64_t{parts} * kPartChannels))))) {}
};

template <class S, int Parts>
class PairWalker;

struct PairLayout {
  template <class S, int Parts>
  using Walker = PairWalker<S, Parts>;

  // Room for a run of this length beside the tile's own extent keeps windows away from the poles in one
  // chunk.
  static constexpr int64_t kUsualRun = 24;
  // More would leave a multiprocessor too few blocks to hide the staging behind.
  static constexpr int64_t kSharedBudget = int64_t{64} << 10;

  Tiling tiling;
  int64_t samples;
  int64_t heads;
  int lanes;
  int capacity;  // the points of a chunk
  int64_t shared_bytes;

  PairLayout(const Gpu& gpu, const AttentionArguments& arguments, const Tiling& over, int staged_fields)
      : tiling(over), samples(arguments.query.batch), heads(arguments.heads) {
    const HeadShape shape(arguments.head_width());
    lanes = shape.lanes;
    const int64_t part_bytes = int64_t{kPartChannels} * bytes_of_sums(arguments.query.element);
    const int64_t point_bytes = staged_fields * part_bytes * shape.parts * lanes;
    const int64_t window =
        ceil_div(int64_t{kAttentionThreads} / lanes * tiling.shift, tiling.phases) + kUsualRun;
    capacity = static_cast<int>(smaller(window, smaller(kSharedBudget, gpu.max_shared_bytes) / point_bytes));
    shared_bytes = larger(capacity * point_bytes, kAttentionThreads * part_bytes);  // also for sum_slices
  }

  int64_t blocks() const { return tiling.tile_count * samples * heads; }
};

// The other point of a pair.
struct Neighbor {
  bool is_pair;  // if not, the visit is only there for the warp's shuffles, and must change nothing
  int ring;
  int64_t row;
  int slot;  // in shared memory
};

template <class S, int Parts>
class PairWalker {
 public:
  using Row = Head<S, Parts>;

  DISCOSPHERE_DEVICE explicit PairWalker(const PairLayout& layout)
      : layout_(layout),
        head_(block_index() % layout.heads),
        sample_(block_index() / layout.heads % layout.samples),
        thread_(layout.tiling.tiles[block_index() / layout.heads / layout.samples], layout.lanes) {}

  DISCOSPHERE_DEVICE const TileThread& thread() const { return thread_; }
  DISCOSPHERE_DEVICE int own_ring() const { return thread_.tile.ring; }
  static DISCOSPHERE_DEVICE bool has_neighbors() { return true; }

  DISCOSPHERE_DEVICE int64_t own_row() const {
    return row_at(layout_.tiling.target, thread_.tile.ring, thread_.point);
  }
  DISCOSPHERE_DEVICE Row own(const InputRows& field) const {
    return field.read<S, Parts>(own_row(), thread_);
  }

  // The neighbour's row of a field, counted from 0 in the order that for_each_neighbor got them.
  DISCOSPHERE_DEVICE Row staged(int field, const Neighbor& neighbor) const {
    Row row;
    for_each_pack(field, neighbor.slot, [&](int part, int first, const S* at) {
      const Pack<S> pack = load<kPack<S>>(at);
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kPack<S>; ++i) row.parts[part][first + i] = pack[i];
    });
    return row;
  }

  // All threads of the block make the same number of visits.
  template <class Visit, class... Rows>
  DISCOSPHERE_DEVICE void for_each_neighbor(const InputRows& first_field, const InputRows& second_field,
                                            const Visit& visit, const Rows&... more_fields) const {
    const Tiling& tiling = layout_.tiling;
    const Tile& tile = thread_.tile;
    const auto nlon = static_cast<int>(tiling.source.nlon);
    const RunFinder first_runs(tiling, tile.first);
    const RunFinder last_runs(tiling, tile.first + tile.points - 1);
    const RunFinder own_runs(tiling, thread_.point);
    for (int arc = tile.arc_begin; arc < tile.arc_end; ++arc) {
      const RingRun first = first_runs.on(tiling, arc);
      const RingRun last = last_runs.on(tiling, arc);
      const RingRun own = own_runs.on(tiling, arc);
      const int longest = first.length + (tiling.phases > 1 ? 1 : 0);  // phases differ by at most one point
      const int end = last.first + last.length;
      for (int begin = first.first, size = 0; begin < end; begin += size) {
        // A chunk stops at the date line, so that its rows are evenly spaced.
        size = smaller(smaller(layout_.capacity, end - begin), nlon - begin % nlon);
        const int64_t first_row = row_at(tiling.source, first.ring, begin % nlon);
        for (int slot = thread_index() / thread_.lanes; slot < size;
             slot += kAttentionThreads / thread_.lanes) {
          const Row a = first_field.read<S, Parts>(first_row + slot * layout_.heads, thread_);
          const Row b = second_field.read<S, Parts>(first_row + slot * layout_.heads, thread_);
          stage(0, slot, a);
          stage(1, slot, b);
          [[maybe_unused]] int field = 2;
          (stage(field++, slot,
                 more_fields.template read<S, Parts>(first_row + slot * layout_.heads, thread_)),
           ...);
        }
        barrier();
        const int from = larger(own.first - begin, 0) + thread_.slice;
        const int to = thread_.has_point ? smaller(own.first + own.length - begin, size) : 0;
        DISCOSPHERE_KEEP_ROLLED
        for (int step = 0; step < smaller(longest, size); step += tile.slices) {
          const bool is_pair = from + step < to;
          const int slot = is_pair ? from + step : 0;
          visit(Neighbor{is_pair, first.ring, first_row + slot * layout_.heads, slot});
        }
        barrier();
      }
    }
  }

  // Sums the row over the point's slices and stores it. Every thread of the block calls this.
  DISCOSPHERE_DEVICE void finish(Row& row, S factor, const OutputRows& field) const {
    row.template sum_slices<kAttentionThreads>(thread_);
    row.scale(factor);
    if (thread_.leads()) field.write(own_row(), thread_, row);
  }

 private:
  DISCOSPHERE_DEVICE int64_t row_at(GridSize grid, int ring, int point) const {
    return ((sample_ * grid.nlat + ring) * grid.nlon + point) * layout_.heads + head_;
  }

  // Shared memory is [field][part][pack][slot][lane]: a warp that reads consecutive slots hits every bank.
  template <class Visit>
  DISCOSPHERE_DEVICE void for_each_pack(int field, int slot, const Visit& visit) const {
    constexpr int kPacks = kPartChannels / kPack<S>;
    S* const start = static_cast<S*>(shared_memory()) + (slot * thread_.lanes + thread_.lane) * kPack<S>;
    const int plane = layout_.capacity * thread_.lanes * kPack<S>;
    DISCOSPHERE_UNROLL
    for (int p = 0; p < Parts * kPacks; ++p) {
      visit(p / kPacks, p % kPacks * kPack<S>, start + (field * Parts * kPacks + p) * plane);
    }
  }

  DISCOSPHERE_DEVICE void stage(int field, int slot, const Row& row) const {
    for_each_pack(field, slot, [&](int part, int first, S* at) {
      Pack<S> pack;
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kPack<S>; ++i) pack[i] = row.parts[part][first + i];
      store(at, pack);
    });
  }

  const PairLayout& layout_;
  int64_t head_;
  int64_t sample_;
  TileThread thread_;
};

// What every kernel reads.
template <class S>
struct Operands : Scoring<S> {
  InputRows query;
  InputRows key;
  InputRows value;

  explicit Operands(const AttentionArguments& arguments)
      : Scoring<S>(arguments),
        query(arguments.query, arguments.heads),
        key(arguments.key, arguments.heads),
        value(arguments.value, arguments.heads) {}
};

}  // namespace discosphere::detail::gpu
