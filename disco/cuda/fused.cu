// The direct form in one kernel. A block gathers a piece of the expanded matrix into shared memory, 64 points
// by a chunk of functions by 16 channels, and multiplies it there: by the weights for the result, or by the
// mixed field for the weight's gradient.
#include <discosphere/basis/cuda/tile_thread.h>
#include <discosphere/disco/cuda/channel_pack.h>
#include <discosphere/disco/cuda/fused_kernels.h>
#include <discosphere/gpu/warp_product.h>
#include <discosphere/support/integer.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kGatherLanes = FusedTile::kChannels / kPack<float>;
constexpr int kFusedThreads = FusedTile::kRows * kGatherLanes;
constexpr int kWarpColumns = 4;  // the eight warps stand in two rows
constexpr int kFusedResidentBlocks = 2;
constexpr int kMostMixed = 2 * kWarpColumns * kSquareSide;
// Tensor cores round each addition toward zero, so a longer sum of the gradient would shrink.
constexpr int kItemsPerSum = 64;

// The tile's row for each group of threads, and the reverse. Reversing three bits puts the rows that a warp
// stores at once in different banks.
constexpr int exchanged_row(int row) { return (row & ~5) | (row & 1) << 2 | (row & 4) >> 2; }

// Whether each group's channels start at a multiple of `count` numbers.
template <class Byte>
bool has_aligned_groups(const BasicField<Byte>& field, int64_t width, int64_t count) {
  return reinterpret_cast<uintptr_t>(field.data) % (count * bytes_of(field.element)) == 0 &&
         width % count == 0;
}

struct FusedLayout {
  DirectPass pass;
  FunctionChunks chunks;
  int padded_channels;
  int pieces;
  int block_mixed;  // channels per block
  int shares;       // of a group's mixed channels
  bool aligned;     // the filtered field, for loads of four

  FusedLayout(const DirectPass& of_pass, int most_mixed)
      : pass(of_pass),
        chunks(FunctionChunks::of(pass.functions)),
        padded_channels(static_cast<int>(round_up(pass.filtered_channels, FusedTile::kChannels))),
        pieces(static_cast<int>(padded_channels / FusedTile::kChannels * chunks.count)),
        block_mixed(static_cast<int>(round_up(even_step(pass.mixed_channels, most_mixed), kSquareSide))),
        shares(static_cast<int>(ceil_div(pass.mixed_channels, block_mixed))),
        aligned(has_aligned_groups(pass.filtered, pass.filtered_channels, kPack<float>)) {}

  constexpr int64_t items() const { return pass.tiling.tile_count * pass.filtered.batch; }
  constexpr int64_t gradient_pieces() const { return int64_t{pass.groups} * shares * pieces; }

  // In the weight and in a part of its gradient.
  DISCOSPHERE_DEVICE int64_t weight_offset(int64_t group, int mixed, int function, int channel) const {
    return ((group * pass.mixed_channels + mixed) * pass.functions + function) * padded_channels + channel;
  }
};

// Some functions and filtered channels.
struct Piece {
  int chunk;
  int first_channel;

  DISCOSPHERE_DEVICE Piece(const FusedLayout& layout, int index)
      : chunk(index % static_cast<int>(layout.chunks.count)),
        first_channel(index / static_cast<int>(layout.chunks.count) * FusedTile::kChannels) {}
};

// One tile of one sample, for one group of channels.
template <class T, int Functions>
class FusedItem {
 public:
  DISCOSPHERE_DEVICE FusedItem(const FusedLayout& layout, int64_t index, int group)
      : layout_(layout),
        group_(group),
        sample_(static_cast<int>(peel(index, layout.pass.filtered.batch))),
        thread_(layout.pass.tiling.tiles[index], kGatherLanes) {}

  // The matrix's later rows are zero.
  DISCOSPHERE_DEVICE int rows() const {
    return (thread_.tile.points * thread_.tile.slices + kSquareSide - 1) / kSquareSide * kSquareSide;
  }

  // Where the group's channels of this row's point start in the mixed field; negative if the row has no
  // point.
  DISCOSPHERE_DEVICE int64_t mixed_offset(int row) const {
    const DirectPass& pass = layout_.pass;
    const Tile& tile = thread_.tile;
    const int point = exchanged_row(row) / tile.slices;
    if (point * tile.slices != exchanged_row(row) || point >= tile.points) return -1;
    const GridSize grid = pass.tiling.target;
    return (((sample_ * grid.nlat + tile.ring) * grid.nlon + tile.first + point) * pass.groups + group_) *
           pass.mixed_channels;
  }

  // Writes all rows of the matrix, whose columns are [function][channel].
  template <bool TwoTapsAtOnce>
  DISCOSPHERE_DEVICE void gather(Piece piece, SharedTile<T> matrix) const {
    const DirectPass& pass = layout_.pass;
    const int channel = piece.first_channel + thread_.lane * kPack<float>;
    const int count = pass.filtered_channels - channel;
    Values<Pack<float>, Functions> sums{};
    if (thread_.has_point && count > 0) {
      const GridSize grid = pass.tiling.source;
      const T* const field = reinterpret_cast<const T*>(pass.filtered.data) +
                             sample_ * grid.nlat * grid.nlon * pass.filtered.channels +
                             group_ * pass.filtered_channels + channel;
      const auto channels = static_cast<unsigned>(pass.filtered.channels);
      const float* const table = pass.values + piece.chunk * FunctionChunks{Functions, 1}.stride();
      const auto row_size = static_cast<int>(layout_.chunks.row_size());
      thread_.for_each_tap<TwoTapsAtOnce>(pass.tiling, [&](int64_t point, int64_t tap) {
        const Pack<float> numbers = load_four(field + point * channels, count, layout_.aligned);
        const auto values = load_chunk<Functions>(table + tap * row_size);
        DISCOSPHERE_UNROLL
        for (int f = 0; f < Functions; ++f) sums[f].add(values[f], numbers);
      });
    }
    DISCOSPHERE_KEEP_ROLLED
    for (int distance = kGatherLanes; distance < kGatherLanes * thread_.tile.slices; distance *= 2) {
      DISCOSPHERE_UNROLL
      for (int i = 0; i < Functions * kPack<float>; ++i) {
        float& sum = sums[i / kPack<float>][i % kPack<float>];
        sum += shuffle_xor(sum, distance);
      }
    }
    T* const row = matrix.at(exchanged_row(thread_index() / kGatherLanes), thread_.lane * kPack<float>);
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) {
      // A function past the last is zero, which would make an infinity a NaN.
      const bool counts = thread_.leads() && piece.chunk * Functions + f < pass.functions;
      store_sums(row + f * FusedTile::kChannels, counts ? sums[f] : Pack<float>{});
    }
  }

 private:
  const FusedLayout& layout_;
  int group_;
  int sample_;
  TileThread thread_;
};

template <class T, int Functions>
struct GatherAndMix {
  static constexpr int kThreads = kFusedThreads;
  static constexpr int kResidentBlocks = kFusedResidentBlocks;
  static constexpr int kDepth = Functions * FusedTile::kChannels;

  FusedLayout layout;
  const T* weight;
  const T* bias;
  T* mixed;
  bool aligned_mixed;
  bool allow_tf32;

  DISCOSPHERE_DEVICE void operator()() const {
    const DirectPass& pass = layout.pass;
    int64_t index = block_index();
    const int first_mixed = static_cast<int>(peel(index, layout.shares)) * layout.block_mixed;
    const auto group = static_cast<int>(peel(index, pass.groups));
    const FusedItem<T, Functions> item(layout, index, group);
    const SharedTile<T> matrix{static_cast<T*>(shared_memory()), kDepth};
    const SharedTile<T> weights = matrix.from(FusedTile::kRows);

    constexpr int kSpacing = kWarpColumns * kSquareSide;
    const int first_row = warp_index() / kWarpColumns * 2 * kSquareSide;
    const int first_column = warp_index() % kWarpColumns * kSquareSide;
    const int used =
        first_row < item.rows() ? (layout.block_mixed - first_column + kSpacing - 1) / kSpacing : 0;
    Squares<2, 2> sums{};
    for (int number = 0; number < layout.pieces; ++number) {
      const Piece piece(layout, number);
      stage_tile<kThreads>(weights, layout.block_mixed, /*aligned=*/true, [&](int row, int column) {
        const int function = piece.chunk * Functions + column / FusedTile::kChannels;
        if (first_mixed + row >= pass.mixed_channels || function >= pass.functions)
          return PackSource<T>{weight, 0};
        const int channel = piece.first_channel + column % FusedTile::kChannels;
        return PackSource<T>{weight + layout.weight_offset(group, first_mixed + row, function, channel),
                             kPack<T>};
      });
      item.template gather<true>(piece, matrix);
      wait_for_copies();
      barrier();
      if (used > 0) {
        sums.add_row_products(matrix.from(first_row), weights.from(first_column), kSpacing, used, kDepth,
                              allow_tf32);
      }
      barrier();
    }

    DISCOSPHERE_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (i % 2 >= used) continue;
      for_each_four(sums.rows[i / 2][i % 2], [&](int half, int column, Pack<float> four) {
        const int64_t point = item.mixed_offset(first_row + i / 2 * kSquareSide + Square::row(half));
        const int channel = first_mixed + first_column + i % 2 * kSpacing + column;
        const int count = pass.mixed_channels - channel;
        if (point < 0 || count <= 0) return;
        if (bias != nullptr)
          four.add(1, load_four(bias + group * pass.mixed_channels + channel, count, false));
        store_four(mixed + point + channel, four, count, aligned_mixed);
      });
    }
  }
};

// One piece of the weight's gradient for one share of a group's mixed channels, and a warp's place in it.
template <int Functions>
struct GradientPiece {
  static constexpr int kWarpFunctions = (Functions + 1) / 2;

  int64_t rest;  // of the index: an item, or a part
  Piece piece;
  int first_mixed;
  int group;
  int first_row;
  int first_function;
  int used;  // how many functions the warp has

  DISCOSPHERE_DEVICE GradientPiece(const FusedLayout& layout, int64_t index)
      : rest(index),
        piece(layout, static_cast<int>(peel(rest, layout.pieces))),
        first_mixed(static_cast<int>(peel(rest, layout.shares)) * layout.block_mixed),
        group(static_cast<int>(peel(rest, layout.pass.groups))),
        first_row(warp_index() % kWarpColumns * kSquareSide),
        first_function(warp_index() / kWarpColumns * kWarpFunctions),
        used(first_row < layout.block_mixed
                 ? smaller(Functions, layout.pass.functions - piece.chunk * Functions) - first_function
                 : 0) {}
};

// The blocks go through a range of GradientPieces. They are a multiple of an item's, so each stays with one
// piece of the gradient, and keeps that in its registers.
template <class T, int Functions>
struct GatherAndCorrelate {
  static constexpr int kThreads = kFusedThreads;
  static constexpr int kResidentBlocks = kFusedResidentBlocks;
  static constexpr int kWarpFunctions = GradientPiece<Functions>::kWarpFunctions;

  FusedLayout layout;
  const T* mixed;
  float* parts;
  int64_t blocks;
  Range range;  // one that starts later adds to the parts
  bool aligned_mixed;
  bool allow_tf32;

  DISCOSPHERE_DEVICE void operator()() const {
    const DirectPass& pass = layout.pass;
    const SharedTile<T> matrix{static_cast<T*>(shared_memory()), Functions * FusedTile::kChannels};
    const SharedTile<T> factors{matrix.at(FusedTile::kRows, 0), layout.block_mixed};
    Squares<1, kWarpFunctions> sums{};
    for (int64_t index = range.begin + block_index(); index < range.end; index += blocks) {
      const GradientPiece<Functions> own(layout, index);  // found anew, which spares registers
      const FusedItem<T, Functions> item(layout, own.rest, own.group);
      stage_tile<kThreads>(factors, item.rows(), aligned_mixed, [&](int row, int column) {
        const int64_t point = item.mixed_offset(row);
        const int count = pass.mixed_channels - own.first_mixed - column;
        if (point < 0 || count <= 0) return PackSource<T>{mixed, 0};
        return PackSource<T>{mixed + point + own.first_mixed + column, count};
      });
      item.template gather<(Functions == FunctionChunks::kSmall)>(own.piece, matrix);
      wait_for_copies();
      barrier();
      if (own.used > 0) {
        sums.add_column_products(factors.from(0, own.first_row),
                                 matrix.from(0, own.first_function * kSquareSide), own.used, item.rows(),
                                 allow_tf32);
      }
      barrier();
    }

    const GradientPiece<Functions> own(layout, block_index());
    DISCOSPHERE_UNROLL
    for (int n = 0; n < kWarpFunctions; ++n) {
      if (n >= own.used) continue;
      for_each_four(sums.rows[0][n], [&](int half, int column, Pack<float> four) {
        const int row = own.first_mixed + own.first_row + Square::row(half);
        if (row >= pass.mixed_channels) return;
        float* const total =
            parts + layout.weight_offset(own.rest * pass.groups + own.group, row,
                                         own.piece.chunk * Functions + own.first_function + n,
                                         own.piece.first_channel + column);
        if (range.begin > 0) four.add(1, load<kPack<float>>(total));
        store(total, four);
      });
    }
  }
};

template <class T>
int64_t mixing_bytes(int64_t functions, int64_t mixed_channels) {
  return SharedTile<T>::bytes(FusedTile::kRows + mixed_channels, functions * FusedTile::kChannels);
}

}  // namespace

int FusedTile::mixed_channels(const Gpu& gpu, Element element) {
  int most = 0;
  with_float_sums(element, [&]<class T>(T) {
    for (const int count : {kMostMixed / 2, kMostMixed}) {
      if (mixing_bytes<T>(FunctionChunks::kLarge, count) <= gpu.max_shared_bytes) most = count;
    }
  });
  return has_tensor_core_code(gpu.major_version) ? most : 0;
}

void gather_and_mix(const Gpu& gpu, const DirectPass& pass, const void* weight, const void* bias,
                    Field mixed) {
  const FusedLayout layout(pass, FusedTile::mixed_channels(gpu, mixed.element));
  with_float_sums(mixed.element, [&]<class T>(T) {
    with_chunk_size(layout.chunks, [&](auto size) {
      launch(gpu, layout.items() * pass.groups * layout.shares, mixing_bytes<T>(size, layout.block_mixed),
             GatherAndMix<T, decltype(size)::value>{
                 layout, static_cast<const T*>(weight), static_cast<const T*>(bias),
                 reinterpret_cast<T*>(mixed.data),
                 has_aligned_groups(mixed, pass.mixed_channels, kPack<float>), gpu.allow_tf32});
    });
  });
}

// As many blocks as run at once. More parts would only be more to add up.
int64_t fused_gradient_parts(const Gpu& gpu, const DirectPass& pass) {
  const FusedLayout layout(pass, FusedTile::kMixedForGradient);
  const int64_t blocks = int64_t{gpu.multiprocessors} * kFusedResidentBlocks;
  return larger<int64_t>(smaller(blocks / layout.gradient_pieces(), layout.items()), 1);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes there
void gather_and_correlate(const Gpu& gpu, const DirectPass& pass, ConstField mixed, float* parts) {
  const FusedLayout layout(pass, FusedTile::kMixedForGradient);
  const int64_t blocks = fused_gradient_parts(gpu, pass) * layout.gradient_pieces();
  with_float_sums(mixed.element, [&]<class T>(T) {
    with_chunk_size(layout.chunks, [&](auto size) {
      for (const Range range : cut({0, layout.items() * layout.gradient_pieces()}, blocks * kItemsPerSum)) {
        launch(gpu, blocks,
               mixing_bytes<T>(size, 0) + SharedTile<T>::bytes(FusedTile::kRows, layout.block_mixed),
               GatherAndCorrelate<T, decltype(size)::value>{
                   layout, reinterpret_cast<const T*>(mixed.data), parts, blocks, range,
                   has_aligned_groups(mixed, pass.mixed_channels, kPack<T>), gpu.allow_tf32});
      }
    });
  });
}

}  // namespace discosphere::detail::gpu
