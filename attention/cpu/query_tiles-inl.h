// A tile is one vector's worth of queries: consecutive ones on a ring, or near ones on a flat grid.
#if defined(DISCOSPHERE_ATTENTION_QUERY_TILES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_ATTENTION_QUERY_TILES_INL_H
#undef DISCOSPHERE_ATTENTION_QUERY_TILES_INL_H
#else
#define DISCOSPHERE_ATTENTION_QUERY_TILES_INL_H
#endif

#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/simd/transpose-inl.h>
#include <discosphere/support/cache_lines.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

struct QueryTile {
  int64_t sample;
  int64_t ring;  // on a flat grid, the tile's number in its QueryPatches
  int64_t first;
  int64_t count;
  std::span<const int32_t> listed = {};  // on a flat grid, the points of this tile and of all after it

  QueryTile only(int64_t query) const { return {sample, ring, first + query, 1, listed}; }

  template <class T, class Byte>
  auto* row(const BasicField<Byte>& field, int64_t query) const {
    const int64_t point = listed.empty() ? ring * field.nlon + first + query : listed[first + query];
    return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(field.data) +
           (sample * field.nlat * field.nlon + point) * field.channels;
  }
};

// One vector per channel, with the queries in the lanes.
template <class T>
HWY_NOINLINE void read_queries(const ConstField& field, const QueryTile& tile, T* to) {
  const T* rows[kLanes<T>] = {};
  for (int64_t n = 0; n < tile.count; ++n) rows[n] = tile.row<T>(field, n);
  read_rows_transposed<T>([&](int64_t n) { return rows[n]; }, tile.count, field.channels, to, kLanes<T>);
}

template <class T>
HWY_NOINLINE void write_queries(const T* from, const QueryTile& tile, const Field& field, Range channels) {
  T* rows[kLanes<T>] = {};
  for (int64_t n = 0; n < tile.count; ++n) rows[n] = tile.row<T>(field, n) + channels.begin;
  write_rows_transposed<T>(from, kLanes<T>, tile.count, channels.size(), [&](int64_t n) { return rows[n]; });
}

// A tile is read column by column, which the processor does not see coming.
HWY_INLINE void prefetch_next(const ConstField& field, const QueryTile& tile) {
  const auto prefetch = [](const std::byte* first, int64_t bytes) {
    for (int64_t line = 0; line < bytes; line += kCacheLineBytes) __builtin_prefetch(first + line, 0, 2);
  };
  if (tile.listed.empty()) {
    const std::byte* next = field.at(tile.sample, tile.ring, tile.first + tile.count);
    return prefetch(next,
                    std::min<int64_t>(tile.count * field.point_bytes(), field.at(field.batch, 0, 0) - next));
  }
  for (int64_t n = tile.count; n < std::min(2 * tile.count, std::ssize(tile.listed)); ++n)
    prefetch(field.at(tile.sample, 0, tile.listed[n]), field.point_bytes());
}

// Numbers the tiles of a batch.
template <class T>
class QueryTiles {
 public:
  explicit QueryTiles(const AttentionInputs& inputs)
      : plan_(*inputs.plan),
        patches_(plan_.is_flat() ? &plan_.query_patches(kLanes<T>) : nullptr),
        query_(inputs.query),
        per_ring_(ceil_div(query_.nlon, kLanes<T>)) {}

  QueryTile operator[](int64_t tile) const {
    if (patches_ != nullptr) {
      const int64_t own = tile % patches_->tiles();
      const std::span listed = std::span(patches_->queries).subspan(own * kLanes<T>);
      return {tile / patches_->tiles(), own, 0, std::min(kLanes<T>, std::ssize(listed)), listed};
    }
    const int64_t first = tile % per_ring_ * kLanes<T>;
    return {tile / per_ring_ / query_.nlat, tile / per_ring_ % query_.nlat, first,
            std::min(kLanes<T>, query_.nlon - first)};
  }

  // Into parts of equal cost, for a kernel in which so many of a tile's queries meet the union of their keys.
  std::vector<Range> split(int64_t parts, int64_t queries_sharing_keys = kLanes<T>) const {
    constexpr int64_t kTileOverheadInKeys = 16;
    if (patches_ != nullptr) {
      return split_by_cost(query_.batch * patches_->tiles(), parts, [&](int64_t tile) {
        return std::ssize(patches_->keys_of(tile % patches_->tiles()).points) + kTileOverheadInKeys;
      });
    }
    const Footprint& footprint = *plan_.footprint;
    std::vector<double> costs;
    for (int64_t ring = 0; ring < query_.nlat; ++ring) {
      const int64_t spread =
          std::ssize(footprint.arcs(ring)) * (queries_sharing_keys - 1) * footprint.shift();
      const int64_t keys = (footprint.ring_taps(ring) + spread) / footprint.phases();
      costs.push_back(static_cast<double>(keys + kTileOverheadInKeys));
    }
    return split_by_cost(query_.batch * query_.nlat * per_ring_, parts,
                         [&](int64_t tile) { return costs[tile / per_ring_ % query_.nlat]; });
  }

  // Writes zeros for the queries that have no key.
  void clear_keyless(const Field& field) const {
    for (int64_t sample = 0; patches_ != nullptr && sample < field.batch; ++sample) {
      for (const int32_t query : patches_->keyless)
        std::memset(field.at(sample, 0, query), 0, field.point_bytes());
    }
  }

 private:
  const AttentionPlan& plan_;
  const QueryPatches* patches_;
  ConstField query_;
  int64_t per_ring_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
