#include <discosphere/distributed/point_layout.h>

#include <discosphere/support/interrupt.h>

namespace discosphere::detail {
namespace {

using PointList = std::vector<int32_t>;

void check_mesh_fits(const Grid& grid, const MeshPlace& place) {
  if (grid.shape().size() == 1) {
    split_sizes(grid.npoints(), place.polar_size * place.azimuth_size, "the number of points");
  } else {
    split_sizes(grid.shape().front(), place.polar_size, "nlat");
    split_sizes(grid.shape().back(), place.azimuth_size, "nlon");
  }
}

PointList points_in(const Grid& grid, const MeshPlace& place, int64_t polar_rank, int64_t azimuth_rank) {
  const Patch block = block_of(grid, place, polar_rank, azimuth_rank);
  PointList points;
  for (int64_t ring = block.rings.begin; ring < block.rings.end; ++ring) {
    for (int64_t n = block.longitudes.begin; n < block.longitudes.end; ++n)
      points.push_back(static_cast<int32_t>(ring * size_of(grid).nlon + n));
  }
  return points;
}

// Adds one peer to an exchange.
void send(const PointList& held, const std::vector<bool>& wanted, PointExchange& exchange) {
  const size_t before = exchange.sent.size();
  for (int64_t position = 0; position < std::ssize(held); ++position) {
    if (wanted[held[position]]) exchange.sent.push_back(position);
  }
  exchange.sent_counts.push_back(static_cast<int64_t>(exchange.sent.size() - before));
}

PointList only(PointList points, const std::vector<bool>& wanted) {
  std::erase_if(points, [&](int32_t point) { return !wanted[point]; });
  return points;
}

void receive(const PointList& points, PointList& held, PointExchange& exchange) {
  held.insert(held.end(), points.begin(), points.end());
  exchange.received_counts.push_back(std::ssize(points));
}

}  // namespace

PointHalo::PointHalo(const Grid& in, const Grid& out, const SourcesOf& sources_of, const MeshPlace& place) {
  check_mesh_fits(in, place);
  check_mesh_fits(out, place);
  const auto [rows, row, columns, column] = place;
  written = points_in(out, place, row, column);

  // Operators take no empty field, so a rank reads its own first point in any case.
  const auto read_by = [&](int64_t polar_rank, Range azimuth_ranks) {
    std::vector<bool> wanted(in.npoints());
    PointList sources;
    for (int64_t a = azimuth_ranks.begin; a < azimuth_ranks.end; ++a) {
      wanted[points_in(in, place, polar_rank, a).front()] = true;
      for (const int32_t target : points_in(out, place, polar_rank, a)) {
        check_interrupt(target);
        sources_of(target, sources);
        for (const int32_t source : sources) wanted[source] = true;
      }
    }
    return wanted;
  };

  const PointList own = points_in(in, place, row, column);
  const std::vector<bool> in_row = read_by(row, {0, columns});
  PointList in_transit;
  for (int64_t p = 0; p < rows; ++p) {
    send(own, p == row ? in_row : read_by(p, {0, columns}), polar);
    receive(only(points_in(in, place, p, column), in_row), in_transit, polar);
  }

  const std::vector<bool> here = read_by(row, {column, column + 1});
  PointList arrived;
  for (int64_t a = 0; a < columns; ++a) {
    send(in_transit, a == column ? here : read_by(row, {a, a + 1}), azimuth);
    PointList from_peer;
    for (int64_t p = 0; p < rows; ++p)
      std::ranges::copy(only(points_in(in, place, p, a), here), std::back_inserter(from_peer));
    receive(from_peer, arrived, azimuth);
  }

  for (int64_t position = 0; position < std::ssize(arrived); ++position) arrival.push_back(position);
  std::ranges::sort(arrival, {}, [&](int64_t position) { return arrived[position]; });
  for (const int64_t position : arrival) read.push_back(arrived[position]);
}

}  // namespace discosphere::detail
