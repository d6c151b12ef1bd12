// A footprint as kernels walk it, cut into one tile of target points per thread block.
//
// A block has a number of thread groups, each a few threads side by side along the channels. A point normally
// takes one group. Near a pole, where runs span whole rings, it takes several, the slices, which share each
// run between them. Tiles are listed dearest first, so that a launch does not end waiting for a polar one.
#pragma once

#include <discosphere/basis/footprint.h>
#include <discosphere/gpu/gpu.h>

namespace discosphere::detail::gpu {

// A Run with its ring. `first` is not negative, and grows with the target point without wrapping.
struct alignas(kPackBytes) RingRun {
  int32_t ring;
  int32_t first;
  int32_t length;
  int32_t tap;
};

struct Tile {
  int32_t ring;
  int32_t first;  // point
  int32_t points;
  int32_t slices;
  int32_t arc_begin;
  int32_t arc_end;
};

// Consecutive target rings, whose tiles go into one launch.
struct Band {
  Range rings;
  Range tiles;
};

struct TileOptions {
  static constexpr int64_t kOneBand = 0;  // even of rings that are not consecutive

  int64_t thread_groups;
  int64_t max_slices;
  int64_t band_rings;  // at most

  auto operator<=>(const TileOptions& other) const = default;
};

// Of the points of a ring with so many taps and arcs.
int64_t slices_for(const Footprint& footprint, int64_t taps, int64_t arcs, const TileOptions& options);

struct TilingTables {
  std::vector<RingRun> runs;  // [arc][phase]
  std::vector<Tile> tiles;
  std::vector<Band> bands;
};

// Covers the listed target rings, and of their arcs those on the listed source rings.
TilingTables make_tiling_tables(const Footprint& footprint, std::span<const int64_t> target_rings,
                                std::span<const int64_t> source_rings, const TileOptions& options);

std::vector<int64_t> all_rings(GridSize grid);

// One band, with pointers to device memory.
struct Tiling {
  const RingRun* runs;
  const Tile* tiles;
  int64_t tile_count;
  Range rings;
  GridSize source;
  GridSize target;
  int32_t phases;
  int32_t shift;
  int32_t tap_step;  // along a run
};

}  // namespace discosphere::detail::gpu
