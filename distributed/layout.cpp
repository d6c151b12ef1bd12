#include <discosphere/distributed/layout.h>

#include <discosphere/support/require.h>

namespace discosphere::detail {
namespace {

// The channels of a ring beside a halo are mixed twice. Past this share of a block, that costs more than the
// copy and the wait that it spares.
constexpr double kMostEdgeRings = 0.25;

Range part_of(Range whole, int64_t parts, int64_t part) {
  const auto start = [&](int64_t i) {
    return whole.begin + i * (whole.size() / parts) + std::min(i, whole.size() % parts);
  };
  return {start(part), start(part + 1)};
}

}  // namespace

std::vector<int64_t> split_sizes(int64_t size, int64_t parts, const char* what) {
  require(parts >= 1 && parts <= size, what, " is ", size, ", and cannot be split into ", parts,
          " parts; each needs at least one, so use from 1 to ", size);
  std::vector<int64_t> sizes(parts);
  for (int64_t part = 0; part < parts; ++part) sizes[part] = part_of({0, size}, parts, part).size();
  return sizes;
}

Patch block_of(GridSize grid, const MeshPlace& mesh, int64_t polar_rank, int64_t azimuth_rank) {
  return {part_of({0, grid.nlat}, mesh.polar_size, polar_rank),
          part_of({0, grid.nlon}, mesh.azimuth_size, azimuth_rank)};
}

Patch block_of(const Grid& grid, const MeshPlace& mesh, int64_t polar_rank, int64_t azimuth_rank) {
  if (grid.shape().size() == 2) return block_of(size_of(grid), mesh, polar_rank, azimuth_rank);
  return {{0, 1},
          part_of({0, grid.npoints()}, mesh.polar_size * mesh.azimuth_size,
                  polar_rank * mesh.azimuth_size + azimuth_rank)};
}

Layout lay_out(GridSize in, GridSize out, const std::function<Range(Range)>& reach, const MeshPlace& place) {
  split_sizes(std::min(in.nlat, out.nlat), place.polar_size, "the smaller nlat");
  split_sizes(std::min(in.nlon, out.nlon), place.azimuth_size, "the smaller nlon");
  const auto band_of = [&](int64_t p, int64_t a) -> RingWindow {
    const Range rings = part_of(block_of(out, place, p, a).rings, place.azimuth_size, a);
    if (rings.size() == 0) return {};
    // Operators take no empty field, so rings whose disks hold no point read one ring all the same.
    const int64_t own = block_of(in, place, p, a).rings.begin;
    const Range read = reach(rings);
    return {read.size() > 0 ? read : Range{own, own + 1}, rings};
  };

  Layout layout;
  layout.in = block_of(in, place, place.polar_rank, place.azimuth_rank);
  layout.out = block_of(out, place, place.polar_rank, place.azimuth_rank);
  for (int64_t p = 0; p < place.polar_size; ++p) {
    const Patch block = block_of(in, place, p, place.azimuth_rank);
    Range read = place.polar_size == 1 ? block.rings : Range{};
    for (int64_t a = 0; a < place.azimuth_size; ++a) read = hull(read, band_of(p, a).in);
    layout.halo.before.push_back(block);
    layout.halo.after.push_back({read, block.longitudes});
  }

  const Range with_halo = layout.halo.after[place.polar_rank].rings;
  layout.deal_output.tiles = true;
  for (int64_t a = 0; a < place.azimuth_size; ++a) {
    const RingWindow band = band_of(place.polar_rank, a);
    layout.deal_input.before.push_back({with_halo, block_of(in, place, place.polar_rank, a).longitudes});
    layout.deal_input.after.push_back({band.in, {0, in.nlon}});
    layout.deal_output.before.push_back({band.out, {0, out.nlon}});
    layout.deal_output.after.push_back(block_of(out, place, place.polar_rank, a));
  }

  layout.window = band_of(place.polar_rank, place.azimuth_rank);
  layout.idle = layout.window.out.size() == 0;
  if (layout.idle) layout.window = band_of(place.polar_rank, 0);
  if (place.azimuth_size == 1) layout.window.in = with_halo;
  return layout;
}

std::vector<RingWindow> overlapped_windows(const Layout& layout, const Footprint& footprint,
                                           const MeshPlace& place) {
  if (place.azimuth_size > 1 || place.polar_size == 1) return {};
  const Footprint adjoint = footprint.reversed();
  std::vector<RingWindow> own;
  for (int64_t p = 0; p < place.polar_size; ++p) {
    const Range block = layout.halo.before[p].rings;
    const Range read = layout.halo.after[p].rings;
    const Range out = block_of(footprint.target(), place, p, 0).rings;
    std::vector<RingWindow> windows{{block, out}};
    int64_t edge_rings = 0;
    for (const Range halo :
         {overlap(read, {0, block.begin}), overlap(read, {block.end, footprint.source().nlat})}) {
      if (halo.size() == 0) continue;
      windows.push_back({halo, overlap(adjoint.source_rings(halo), out)});
      edge_rings += windows.back().out.size();
    }
    if (static_cast<double>(edge_rings) > kMostEdgeRings * static_cast<double>(out.size())) return {};
    if (p == place.polar_rank) own = windows;
  }
  return own;
}

}  // namespace discosphere::detail
