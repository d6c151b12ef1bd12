#include <discosphere/basis/cuda/tiling.h>

#include <discosphere/support/require.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace discosphere::detail::gpu {
namespace {

// A slice keeps at least this much of a mean run, against the cost of finding the run and of the final sum.
constexpr int64_t kSliceLength = 16;
constexpr int64_t kMaxRuns = int64_t{1} << 28;  // 4 GiB

int32_t to_int32(int64_t value) { return static_cast<int32_t>(value); }

void append_runs(const Footprint& footprint, const Arc& arc, std::vector<RingRun>& runs) {
  require(std::ssize(runs) + footprint.phases() <= kMaxRuns, "going from ", footprint.source().nlon, " to ",
          footprint.target().nlon, " longitudes needs too large a table on the GPU; use a smaller cutoff, ",
          "or longitude counts with a larger common divisor");
  const int64_t start = footprint.run(arc, 0).first;
  const int64_t turns = wrap(start, footprint.source().nlon) - start;
  for (int64_t phase = 0; phase < footprint.phases(); ++phase) {
    const Run run = footprint.run(arc, phase);
    runs.push_back(
        {to_int32(arc.source_ring), to_int32(run.first + turns), to_int32(run.length), to_int32(run.tap)});
  }
}

}  // namespace

int64_t slices_for(const Footprint& footprint, int64_t taps, int64_t arcs, const TileOptions& options) {
  const int64_t mean_run = taps / std::max<int64_t>(arcs * footprint.phases(), 1);
  const int64_t wanted =
      std::clamp<int64_t>(mean_run / kSliceLength, 1, std::min(options.thread_groups, options.max_slices));
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(wanted)));
}

TilingTables make_tiling_tables(const Footprint& footprint, std::span<const int64_t> target_rings,
                                std::span<const int64_t> source_rings, const TileOptions& options) {
  TilingTables tables;
  std::vector<int64_t> ring_taps(footprint.target().nlat);
  for (const int64_t ring : target_rings) {
    const int64_t arc_begin = std::ssize(tables.runs) / footprint.phases();
    int64_t arcs = 0;
    int64_t taps = 0;
    for (const Arc& arc : footprint.arcs(ring)) {
      if (!std::ranges::binary_search(source_rings, arc.source_ring)) continue;
      append_runs(footprint, arc, tables.runs);
      ++arcs;
      taps += arc.length;
    }
    const int64_t slices = slices_for(footprint, taps, arcs, options);
    ring_taps[ring] = taps;

    if (tables.bands.empty() ||
        (options.band_rings != TileOptions::kOneBand &&
         (tables.bands.back().rings.end != ring || tables.bands.back().rings.size() == options.band_rings))) {
      tables.bands.push_back({{ring, ring}, {std::ssize(tables.tiles), std::ssize(tables.tiles)}});
    }
    const int64_t step = options.thread_groups / slices;
    for (int64_t first = 0; first < footprint.target().nlon; first += step) {
      tables.tiles.push_back({to_int32(ring), to_int32(first),
                              to_int32(std::min(step, footprint.target().nlon - first)), to_int32(slices),
                              to_int32(arc_begin), to_int32(arc_begin + arcs)});
    }
    tables.bands.back().rings.end = ring + 1;
    tables.bands.back().tiles.end = std::ssize(tables.tiles);
  }
  for (const Band& band : tables.bands) {
    std::ranges::stable_sort(std::span(tables.tiles).subspan(band.tiles.begin, band.tiles.size()),
                             std::greater(), [&](const Tile& tile) { return ring_taps[tile.ring]; });
  }
  return tables;
}

std::vector<int64_t> all_rings(GridSize grid) {
  std::vector<int64_t> rings(grid.nlat);
  std::iota(rings.begin(), rings.end(), 0);
  return rings;
}

}  // namespace discosphere::detail::gpu
