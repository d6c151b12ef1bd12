// The walk that the tiled attention kernels share.
//
// A block takes one head of a tile of 64 points, 16 to a warp. On each arc their runs form one window, which
// the block stages in shared memory. A warp then takes its own stretch of it in squares of 16 × 16 pairs, and
// masks those that lie outside a disk.
#pragma once

#include <discosphere/attention/cuda/softmax.h>
#include <discosphere/basis/cuda/tile_thread.h>
#include <discosphere/gpu/warp_product.h>

namespace discosphere::detail::gpu {

static_assert(HeadTile::kSide == kSquareSide);
inline constexpr int kTiledThreads = HeadTile::kPoints / kSquareSide * kWarpSize;

// A field as rows of one head each. T may be const.
template <class T>
struct HeadMatrix {
  T* data;
  int width;
  bool aligned;

  template <class Byte>
  HeadMatrix(const BasicField<Byte>& field, int64_t heads)
      : data(reinterpret_cast<T*>(field.data)),
        width(static_cast<int>(field.channels / heads)),
        aligned(is_packed(field.data, width, field.element)) {}

  constexpr int columns() const { return (width + kSquareSide - 1) / kSquareSide * kSquareSide; }
};

struct WindowLayout {
  static constexpr int kMostRows = 96;  // the tile's own extent, and a long run

  Tiling tiling;
  int64_t samples;
  int64_t heads;
  int slices;  // of the results' channels, one to a block
  int capacity = kMostRows;
  int64_t shared_bytes;

  // With `own_values`, the tile's own rows are as wide as a key and a value together, and else as a key.
  WindowLayout(const Gpu& gpu, const AttentionArguments& arguments, const Tiling& over, int64_t result_width,
               bool own_values)
      : tiling(over),
        samples(arguments.query.batch),
        heads(arguments.heads),
        slices(static_cast<int>(ceil_div(result_width, HeadTile::kChannels))) {
    const auto bytes = [&] {
      return HeadTile::shared_bytes(arguments.key.channels / heads, arguments.value.channels / heads,
                                    arguments.query.element, capacity, own_values);
    };
    // While one block waits for its window, another should have room to work.
    while (capacity > 2 * kSquareSide && 2 * bytes() > gpu.max_shared_bytes) capacity -= kSquareSide;
    shared_bytes = bytes();
  }

  int64_t blocks() const { return tiling.tile_count * samples * heads * slices; }
};

// One square of pairs: the warp's points, and 16 of the window's.
struct PairSquare {
  int row;  // the first in the window
  int ring;
  unsigned mask;  // bit i: whether this thread's number i is a pair

  DISCOSPHERE_DEVICE bool has(int i) const { return (mask >> i & 1U) != 0; }
};

// Two fields and their rows in shared memory. The first is as wide as a key, and the second as a value.
template <class T>
struct StagedFields {
  const HeadMatrix<const T>& first;
  const HeadMatrix<const T>* second;  // may be null
  SharedTile<T> first_tile;
  SharedTile<T> second_tile;
  void* end;

  DISCOSPHERE_DEVICE StagedFields(void* memory, int rows, const HeadMatrix<const T>& first_field,
                                  const HeadMatrix<const T>* second_field)
      : first(first_field),
        second(second_field),
        first_tile{static_cast<T*>(memory), first.columns()},
        second_tile{first_tile.at(rows, 0), second != nullptr ? second->columns() : 0},
        end(second_tile.at(second != nullptr ? rows : 0, 0)) {}

  // Zeros follow up to a whole square.
  template <class RowOf>
  DISCOSPHERE_DEVICE void stage(int count, const RowOf& row_of) const {
    const auto stage_field = [&](const HeadMatrix<const T>& field, SharedTile<T> tile) {
      const int rows = (count + kSquareSide - 1) / kSquareSide * kSquareSide;
      stage_tile<kTiledThreads>(tile, rows, field.aligned, [&](int row, int column) {
        if (row >= count || column >= field.width) return PackSource<T>{field.data, 0};
        return PackSource<T>{field.data + row_of(row) * field.width + column, field.width - column};
      });
    };
    stage_field(first, first_tile);
    if (second != nullptr) stage_field(*second, second_tile);
  }
};

// Σ weight · a window's row, for the warp's points and the block's slice of the channels.
template <class T>
class WeightedSums {
 public:
  DISCOSPHERE_DEVICE WeightedSums(SharedTile<T> window, int slice)
      : window_(window.from(0, slice * HeadTile::kChannels)),
        first_channel_(slice * HeadTile::kChannels),
        used_((window.columns - first_channel_) / kSquareSide) {}

  DISCOSPHERE_DEVICE void scale_row(int half, float factor) {
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kSquares * Square::kSize; ++i) {
      if (Square::half(i) == half) squares_[i / Square::kSize][i % Square::kSize] *= factor;
    }
  }

  // The weights are zero outside the mask.
  DISCOSPHERE_DEVICE void add(const Square& weights, const PairSquare& pairs, bool pair_by_pair) {
    if (pair_by_pair) {
      add_pairs(weights, pairs);
    } else {
      add_square(weights, pairs);
    }
  }

  DISCOSPHERE_DEVICE bool is_finite() const {
    float zero = 0;
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kSquares * Square::kSize; ++i)
      zero += 0 * squares_[i / Square::kSize][i % Square::kSize];
    return zero == 0;
  }

  // row_of(half) is negative for a row with no point.
  template <class RowOf>
  DISCOSPHERE_DEVICE void store(const HeadMatrix<T>& field, float factor, const RowOf& row_of) const {
    DISCOSPHERE_UNROLL
    for (int n = 0; n < kSquares; ++n) {
      if (n >= used_) continue;
      for_each_four(squares_[n], [&](int half, int column, const Pack<float>& four) {
        const int channel = first_channel_ + n * kSquareSide + column;
        if (row_of(half) < 0 || channel >= field.width) return;
        store_four(field.data + row_of(half) * field.width + channel, four.times(factor),
                   field.width - channel, field.aligned);
      });
    }
  }

 private:
  static constexpr int kSquares = HeadTile::kChannels / kSquareSide;

  // A weight goes in as two TF32 numbers, and so keeps float32's range and nearly all its digits. One 16-bit
  // number would lose small weights, and let the keys' mean into the query's gradient. 16-bit rows fit TF32.
  DISCOSPHERE_DEVICE void add_square(const Square& weights, const PairSquare& pairs) {
    Values<Words, 2> high;  // for the first eight of the window's rows, and the last
    Values<Words, 2> low;
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Square::kSize; ++i) {
      const int word = i % 2 * 2 + Square::half(i);
      high[i / 4].items[word] = to_tf32(weights[i]);
      low[i / 4].items[word] = to_tf32(weights[i] - with_bits_of<float>(high[i / 4].items[word]));
    }
    DISCOSPHERE_UNROLL
    for (int n = 0; n < kSquares; ++n) {
      if (n >= used_) continue;
      const Values<Words, 2> rows = load_as_tf32(window_.from(pairs.row, n * kSquareSide));
      Square terms{};  // apart, since tensor cores round toward zero and would shrink a long sum
      DISCOSPHERE_UNROLL
      for (int eight = 0; eight < 2; ++eight) {
        multiply_square<float>(terms, low[eight], rows[eight]);
        multiply_square<float>(terms, high[eight], rows[eight]);
      }
      squares_[n].add(1, terms);
    }
  }

  static DISCOSPHERE_DEVICE Values<Words, 2> load_as_tf32(SharedTile<T> tile) {
    if constexpr (std::is_same_v<T, float>) {
      return {load_columns(tile), load_columns(tile.from(8))};
    } else {
      const auto numbers = with_bits_of<Values<T, 8>>(load_columns(tile));
      Values<Words, 2> words;
      DISCOSPHERE_UNROLL
      for (int i = 0; i < 8; ++i)
        words[i / 4].items[i % 2 * 2 + i / 2 % 2] = with_bits_of<uint32_t>(widen(numbers[i]));
      return words;
    }
  }

  // Reads no number outside a disk, where a zero weight would not cancel a NaN or an infinity.
  DISCOSPHERE_DEVICE void add_pairs(const Square& weights, const PairSquare& pairs) {
    DISCOSPHERE_KEEP_ROLLED
    for (int turn = 0; turn < 4 * Square::kSize / 2; ++turn) {
      const int distance = turn / 4;              // to the neighbour whose weights these are
      const int i = turn % 2 + turn % 4 / 2 * 4;  // a column, by its number in the upper row
      Values<float, 2> own{};
      DISCOSPHERE_UNROLL
      for (int j = 0; j < Square::kSize; ++j) {
        if (j == i + 2 * Square::half(j)) own[Square::half(j)] = weights[j];
      }
      const auto from_neighbour = [&](auto value) {
        return distance == 0 ? value : shuffle_xor(value, distance);
      };
      const Values<float, 2> weight{from_neighbour(own[0]), from_neighbour(own[1])};
      const unsigned mask = from_neighbour(pairs.mask) >> i;
      const T* const row = window_.at(pairs.row + Square::column(i, lane_index() ^ distance), 0);
      DISCOSPHERE_UNROLL
      for (int j = 0; j < kSquares * Square::kSize; ++j) {
        const int n = j / Square::kSize;
        if (n >= used_ || (mask >> 2 * Square::half(j) & 1U) == 0) continue;
        squares_[n][j % Square::kSize] +=
            weight[Square::half(j)] *
            widen(load_one(row + n * kSquareSide + Square::column(j % Square::kSize)));
      }
    }
  }

  SharedTile<T> window_;
  int first_channel_;
  int used_;
  Values<Square, kSquares> squares_{};
};

// Calls attempt(pair by pair), which returns whether its sums are finite: on tensor cores, and if that leaves
// a bad value anywhere in the block, once more without them. Every thread of the block calls this.
template <class Attempt>
DISCOSPHERE_DEVICE void keeping_bad_values_in_disks(const Attempt& attempt) {
  DISCOSPHERE_KEEP_ROLLED
  for (bool pair_by_pair = false;; pair_by_pair = true) {
    const bool finite = attempt(pair_by_pair);
    if (pair_by_pair || !any_in_block(!finite)) return;
  }
}

template <class T>
class WindowWalker {
 public:
  using Rows = HeadMatrix<const T>;

  // Starts to stage the tile's own rows. `own_second` may be null.
  DISCOSPHERE_DEVICE WindowWalker(const WindowLayout& layout, const Rows& own_first, const Rows* own_second,
                                  const Rows& first, const Rows& second)
      : layout_(layout),
        own_(shared_memory(), HeadTile::kPoints, own_first, own_second),
        window_(own_.end, layout.capacity, first, &second) {
    int64_t index = block_index();
    slice_ = static_cast<int>(peel(index, layout.slices));
    head_ = static_cast<int>(peel(index, layout.heads));
    sample_ = static_cast<int>(peel(index, layout.samples));
    tile_ = layout.tiling.tiles[index];
    if (tile_.arc_begin == tile_.arc_end) return;
    own_.stage(tile_.points,
               [&](int row) { return row_at(layout.tiling.target, tile_.ring, tile_.first + row); });
  }

  DISCOSPHERE_DEVICE int slice() const { return slice_; }
  DISCOSPHERE_DEVICE int own_ring() const { return tile_.ring; }
  // Of the fields, for one of this thread's two points; negative if it has none there.
  DISCOSPHERE_DEVICE int64_t own_row(int half) const {
    const int point = first_point() + Square::row(half);
    return point < tile_.points ? row_at(layout_.tiling.target, tile_.ring, tile_.first + point) : -1;
  }

  DISCOSPHERE_DEVICE WeightedSums<T> sums_of_first() const { return {window_.first_tile, slice_}; }
  DISCOSPHERE_DEVICE WeightedSums<T> sums_of_second() const { return {window_.second_tile, slice_}; }

  // The dot products of the own rows with the window's.
  DISCOSPHERE_DEVICE Square first_products(const PairSquare& pairs) const {
    return products(own_.first_tile, window_.first_tile, pairs);
  }
  DISCOSPHERE_DEVICE Square second_products(const PairSquare& pairs) const {
    return products(own_.second_tile, window_.second_tile, pairs);
  }

  // Of the window's point in the column of number i.
  DISCOSPHERE_DEVICE Softmax<float> softmax(const PairSquare& pairs, int i) const {
    return with_bits_of<Softmax<float>>(load_128(staged_softmaxes() + pairs.row + Square::column(i)));
  }

  // These call visit(pairs) in each warp for its squares, without the pairs whose key is hidden. Every thread
  // of the block calls them. The queries' softmaxes are staged with their window.
  template <class Visit>
  DISCOSPHERE_DEVICE void for_each_square_of_keys(const Scoring<float>& scoring, const Visit& visit) const {
    for_each_square</*OwnKeys=*/false>(scoring, nullptr, visit);
  }
  template <class Visit>
  DISCOSPHERE_DEVICE void for_each_square_of_queries(const Scoring<float>& scoring,
                                                     const Softmax<float>* softmaxes,
                                                     const Visit& visit) const {
    for_each_square</*OwnKeys=*/true>(scoring, softmaxes, visit);
  }

 private:
  template <bool OwnKeys, class Visit>
  DISCOSPHERE_DEVICE void for_each_square(const Scoring<float>& scoring, const Softmax<float>* softmaxes,
                                          const Visit& visit) const {
    const Tiling& tiling = layout_.tiling;
    const auto nlon = static_cast<int>(tiling.source.nlon);
    const auto run_of = [&](int arc, int point) {
      return RunFinder(tiling, tile_.first + smaller(point, tile_.points - 1)).on(tiling, arc);
    };
    const auto end_of = [](const RingRun& run) { return run.first + run.length; };
    for (int arc = tile_.arc_begin; arc < tile_.arc_end; ++arc) {
      const RingRun first = run_of(arc, 0);
      const int end = end_of(run_of(arc, HeadTile::kPoints));
      const int warp_begin = run_of(arc, first_point()).first;
      const int warp_end =
          first_point() < tile_.points ? end_of(run_of(arc, first_point() + kSquareSide - 1)) : 0;
      Values<RingRun, 2> runs{};
      DISCOSPHERE_UNROLL
      for (int half = 0; half < 2; ++half) {
        const int point = first_point() + Square::row(half);
        if (point < tile_.points && (!OwnKeys || scoring.is_valid(own_row(half))))
          runs[half] = run_of(arc, point);
      }
      // Even an empty window waits, for the own rows.
      for (int begin = first.first; begin == first.first || begin < end; begin += layout_.capacity) {
        const int size = smaller(layout_.capacity, end - begin);
        const auto row_of = [&](int row) { return row_at(tiling.source, first.ring, (begin + row) % nlon); };
        window_.stage(size, row_of);
        if (OwnKeys && thread_index() < size)
          copy_async(staged_softmaxes() + thread_index(), softmaxes + row_of(thread_index()), true);
        wait_for_copies();
        barrier();
        DISCOSPHERE_KEEP_ROLLED
        for (int row = larger(warp_begin - begin, 0) / kSquareSide * kSquareSide;
             row < smaller(size, warp_end - begin); row += kSquareSide) {
          PairSquare pairs{row, first.ring, 0};
          DISCOSPHERE_UNROLL
          for (int i = 0; i < Square::kSize; ++i) {
            const RingRun& run = runs[Square::half(i)];
            const int along = begin + row + Square::column(i) - run.first;
            if (along >= 0 && along < run.length) pairs.mask |= 1U << i;
          }
          if (!OwnKeys && scoring.valid != nullptr) {
            DISCOSPHERE_KEEP_ROLLED
            for (int column = 0; column < Square::kSize / 2; ++column) {
              const int i = column / 2 * 4 + column % 2;  // in the upper row; the lower one has i + 2
              if (!scoring.is_valid(row_of(row + Square::column(i)))) pairs.mask &= ~(0b101U << i);
            }
          }
          visit(pairs);
        }
        barrier();
      }
    }
  }

  static DISCOSPHERE_DEVICE int first_point() { return warp_index() * kSquareSide; }

  DISCOSPHERE_DEVICE int64_t row_at(GridSize grid, int ring, int point) const {
    return ((sample_ * grid.nlat + ring) * grid.nlon + point) * layout_.heads + head_;
  }

  DISCOSPHERE_DEVICE Softmax<float>* staged_softmaxes() const {
    return static_cast<Softmax<float>*>(window_.end);
  }

  static DISCOSPHERE_DEVICE Square products(SharedTile<T> own, SharedTile<T> window,
                                            const PairSquare& pairs) {
    Square sums{};
    DISCOSPHERE_KEEP_ROLLED
    for (int k = 0; k < own.columns; k += kStepDepth<T>)
      multiply_square<T>(sums, load_rows(own.from(first_point(), k)), load_rows(window.from(pairs.row, k)));
    return sums;
  }

  const WindowLayout& layout_;
  StagedFields<T> own_;
  StagedFields<T> window_;
  int slice_;
  int head_;
  int sample_;
  Tile tile_;
};

}  // namespace discosphere::detail::gpu
