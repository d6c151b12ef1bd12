// The GPU kernels of attention. Fields may have any element type; scores are in the type of its sums.
#pragma once

#include <discosphere/attention/dropout.h>
#include <discosphere/basis/cuda/tiling.h>
#include <discosphere/basis/neighbor_view.h>
#include <discosphere/support/field.h>

#include <variant>

namespace discosphere::detail::gpu {

// A head lives in the registers of at most a warp.
inline constexpr int64_t kMaxHeadWidth = 1024;

struct AttentionArguments {
  int64_t heads;
  double scale;
  const void* log_weights;  // per ring of keys, or per key for a PointWalk; in the type of the sums
  ConstField query;
  ConstField key;
  ConstField value;
  const bool* valid = nullptr;  // [sample][key][head], if some keys are hidden

  int64_t head_width() const {
    return (key.channels > value.channels ? key.channels : value.channels) / heads;
  }
};

// The pairs of a layer with a flat grid, in either direction.
struct PointWalk {
  NeighborView neighbors;
  int64_t sources;  // points per sample
  int64_t targets;
};

using Walk = std::variant<Tiling, PointWalk>;

// For tilings in either direction. They have one band.
TileOptions attention_tile_options(const AttentionArguments& arguments);

// `queries` has the queries as its targets.
void attend(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries, Field output,
            Field log_sum);

// The tangents. Each has the shape and type of its field.
struct TangentFields {
  ConstField query;
  ConstField key;
  ConstField value;
  Field output;
};

void attend_tangent(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries,
                    const TangentFields& fields);

inline constexpr int64_t kSoftmaxNumbers = 4;

struct AttentionBackward {
  ConstField output;
  ConstField grad_output;
  void* scratch;  // kSoftmaxNumbers sums for each head of each query
  Field grad_query;
  Field grad_key;
  Field grad_value;
  const bool* only_if;  // on the device; if it is false the kernels write nothing. May be null.
};

// Goes over the queries, and adds into grad_key and grad_value with atomics. Those two have the type of the
// sums.
void attend_backward_scattering(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries,
                                const AttentionBackward& fields);

// Goes over the queries, and then over the keys. Repeats bitwise.
void attend_backward_gathering(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries,
                               const Walk& keys, const AttentionBackward& fields);

// ---- On tensor cores ----

struct HeadTile {
  static constexpr int kPoints = 64;
  static constexpr int kSide = 16;      // of the squares that tensor cores take
  static constexpr int kChannels = 64;  // of a result, per block
  static constexpr TileOptions kOptions{kPoints, 1, TileOptions::kOneBand};

  // For the tile's own rows, and a window of `rows` with their softmaxes.
  static constexpr int64_t shared_bytes(int64_t key_width, int64_t value_width, Element element, int64_t rows,
                                        bool own_values) {
    const int64_t key = round_up(key_width, kSide) * bytes_of(element) + kPackBytes;
    const int64_t value = round_up(value_width, kSide) * bytes_of(element) + kPackBytes;
    return kPoints * (own_values ? key + value : key) + rows * (key + value + kPackBytes);
  }
};

// Whether the card can run the two below on such heads. float32 needs TF32 to be allowed.
bool has_tiled_attention(const Gpu& gpu, int64_t key_width, int64_t value_width, Element element);

void attend_tiled(const Gpu& gpu, const AttentionArguments& arguments, const Tiling& queries, Field output,
                  Field log_sum);

// Goes over the queries, and then over the keys. Repeats bitwise, and ignores only_if.
void attend_backward_tiled(const Gpu& gpu, const AttentionArguments& arguments, const Tiling& queries,
                           const Tiling& keys, const AttentionBackward& fields);

// Writes 1 for each of the block's `count` weights that stays, and 0 for the others. `seed` is on the device.
void mark_kept_weights(const Gpu& gpu, const DropoutBlock& block, const int64_t* seed, int64_t count,
                       float* kept);

}  // namespace discosphere::detail::gpu
