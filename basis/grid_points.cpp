// The points of a grid of any kind, and their spacing.
#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/healpix.h>
#include <discosphere/basis/limits.h>
#include <discosphere/basis/point_tree.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <cmath>
#include <numbers>

namespace discosphere {
namespace detail {
namespace {

using std::numbers::pi;

void fill_from_rings(const RingLayout& layout, Points& points) {
  for (const RingLayout::Ring& ring : layout.rings) {
    check_interrupt();
    for (int64_t n = 0; n < ring.count; ++n) {
      const double east = 2 * pi * static_cast<double>(n) / static_cast<double>(ring.count);
      points.set(layout.point(ring, n), ring.colatitude, ring.first_longitude + east, ring.area);
    }
  }
}

void fill_from_box(const GridData& box, Points& points) {
  const std::vector<BoxColumn> columns = box_columns(box.longitudes);
  for (int64_t ring = 0; ring < box.nlat; ++ring) {
    check_interrupt();
    for (int64_t n = 0; n < box.nlon; ++n) {
      points.set(ring * box.nlon + n, box.rings().colatitudes[ring], box.longitudes[n],
                 box.rings().weights[ring] * (columns[n].west + columns[n].east));
    }
  }
}

void fill_from_whole(const GridData& part, Points& points) {
  const Points& whole = grid_points(*part.whole);
  for (int64_t n = 0; n < points.size(); ++n) {
    const int32_t member = part.members[n];
    points.set(n, whole.colatitude(member), whole.longitude(member), whole.area(member));
  }
}

double ring_spacing(const Grid& grid) {
  double box_step = 0;
  for (const BoxColumn& column : box_columns(data_of(grid).longitudes))
    box_step = std::max(box_step, 2 * column.east);

  const std::vector<double>& theta = grid.colatitudes();
  const std::vector<int64_t> counts = grid.points_per_ring();
  double spacing = 0;
  for (size_t i = 0; i < theta.size(); ++i) {
    const double step = has_whole_rings(grid) ? 2 * pi / static_cast<double>(counts[i]) : box_step;
    spacing = std::max({spacing, i > 0 ? std::abs(theta[i] - theta[i - 1]) : 0,
                        2 * std::asin(std::sin(theta[i]) * std::sin(step / 2))});
  }
  return spacing;
}

}  // namespace

RingLayout ring_layout(const Grid& grid) {
  const GridData& data = data_of(grid);
  const bool healpix = data.kind == GridKind::Healpix;
  RingLayout layout;
  int64_t start = 0;
  for (const int64_t count : grid.points_per_ring()) {
    const int64_t i = std::ssize(layout.rings);
    const double step = 2 * pi / static_cast<double>(count);
    const bool shifted = healpix && is_shifted_healpix_ring(data.healpix_side(), i);
    const double area = healpix ? 4 * pi / static_cast<double>(grid.npoints()) : grid.weights()[i] * step;
    layout.rings.push_back(
        {grid.colatitudes()[i], shifted ? step / 2 : data.first_longitude, area, start, count});
    start += count;
  }
  if (data.south_first) std::ranges::reverse(layout.rings);
  if (data.order != HealpixOrder::Ring) layout.order = healpix_numbers(data.healpix_side(), data.order);
  return layout;
}

void check_listable(const Grid& grid) {
  require(grid.npoints() <= kMaxPoints, "the grid ", grid, " has ", grid.npoints(), " points; at most ",
          kMaxPoints, " can be listed, or share a layer with a flat grid");
}

const Points& grid_points(const Grid& grid) {
  const GridData& data = data_of(grid);
  return data.points.get([&] {
    require(data.kind != GridKind::Points, "the spec names the grid ", grid,
            " by a digest, and its points are not at hand; keep the layer or its Grid alive, or call "
            "discosphere::load_points first, as an exported program does");
    check_listable(grid);
    Points points{zeros_interruptibly(3 * grid.npoints())};
    if (has_whole_rings(grid)) fill_from_rings(ring_layout(grid), points);
    if (data.kind == GridKind::Box) fill_from_box(data, points);
    if (data.kind == GridKind::Part) fill_from_whole(data, points);
    data.count_bytes(points.numbers.size() * sizeof(double));
    return points;
  });
}

bool may_have_zero_areas(const Grid& grid) {
  const Grid whole = whole_of(grid);
  if (data_of(whole).kind != GridKind::Points) return false;
  return data_of(whole).points.find() == nullptr || data_of(grid).has_zero_area.get([&] {
    return std::ranges::count(grid_points(grid).areas(), 0) > 0;
  });
}

}  // namespace detail

std::vector<std::array<double, 2>> Grid::coords() const {
  const detail::Points& points = detail::grid_points(*this);
  std::vector<std::array<double, 2>> all(points.size());
  for (int64_t n = 0; n < points.size(); ++n) all[n] = {points.colatitude(n), points.longitude(n)};
  return all;
}

std::vector<double> Grid::areas() const {
  const std::span<const double> all = detail::grid_points(*this).areas();
  return {all.begin(), all.end()};
}

double Grid::node_spacing() const {
  const double spacing = data_->spacing.get([&] {
    return data_->kind < detail::GridKind::Points ? detail::ring_spacing(*this)
                                                  : detail::widest_gap(detail::grid_points(*this));
  });
  detail::require(spacing > detail::kCoincident, "all points of ", *this,
                  " lie in one place, so it has no node spacing and no default theta_cutoff; give one");
  return spacing;
}

}  // namespace discosphere
