// What an attention plan keeps on GPUs. Types are those of the sums.
#pragma once

#include <discosphere/bridge/cuda/call.h>

namespace discosphere::detail::gpu {

struct AttentionTables {
  struct TilingKey {
    bool over_keys;
    TileOptions options;

    auto operator<=>(const TilingKey& other) const = default;
  };

  Lazy<std::array<double, 2>> tiled_pairs;  // for the planner
  DeviceTable<TilingKey, Tiling> tilings;
  DeviceTable<bool, NeighborView> neighbors;    // over the queries, or over the keys
  DeviceTable<bool, at::Tensor> flags_of_area;  // likewise
  // The logarithms of the keys' areas.
  DeviceTable<at::ScalarType, const void*> ring_log_weights;  // [ring], or [point] if a grid is flat
  DeviceTable<at::ScalarType, at::Tensor> point_log_weights;  // (1, 1, 1, points)
  DeviceTable<NoKey, at::Tensor> padded_log_weights;          // (1, 1, 1, points + padding), in float32
};

}  // namespace discosphere::detail::gpu
