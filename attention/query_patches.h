// The queries of a layer with a flat grid, as the CPU kernels take them.
//
// A tile is one vector's worth of queries that lie close together, wherever they are in memory, with the
// union of their keys. A patch is some tiles side by side, and the patches of one round share no key.
#pragma once

#include <discosphere/basis/neighborhood.h>

namespace discosphere::detail {

struct TileKeys {
  std::span<const int32_t> points;
  std::span<const uint16_t> queries;  // a bit for each lane that reaches the key; spare lanes repeat the last
  double largest_area;
};

struct QueryPatches {
  static constexpr int64_t kPatchQueries = 512;

  struct Patch {
    std::vector<int32_t> points;
    std::vector<uint16_t> queries;
    std::vector<int64_t> begin{0};      // [tile], and the end
    std::vector<double> largest_areas;  // [tile]
  };

  int64_t lanes;
  std::vector<int32_t> queries;  // [tile][lane]
  std::vector<int32_t> keyless;  // those without a key, which are in no tile
  std::vector<Patch> patches;
  std::vector<std::vector<Range>> rounds;  // their patches' tiles

  int64_t tiles() const { return (std::ssize(queries) + lanes - 1) / lanes; }

  TileKeys keys_of(int64_t tile) const {
    const Patch& patch = patches[tile * lanes / kPatchQueries];
    const int64_t own = tile % (kPatchQueries / lanes);
    const auto count = static_cast<size_t>(patch.begin[own + 1] - patch.begin[own]);
    return {{&patch.points[patch.begin[own]], count},
            {&patch.queries[patch.begin[own]], count},
            patch.largest_areas[own]};
  }

  size_t bytes() const;
};

// `lanes` is a power of two, up to 16.
QueryPatches group_queries(const Neighborhood& neighbors, const Points& keys, const Points& queries,
                           int64_t lanes);

}  // namespace discosphere::detail
