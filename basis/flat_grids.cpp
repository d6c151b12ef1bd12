// Reduced Gaussian grids, the user's points, and parts of grids.
#include <discosphere/basis/fingerprint.h>
#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/limits.h>
#include <discosphere/support/require.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace discosphere {
namespace detail {
namespace {

using std::numbers::pi;

void check_point_count(int64_t count) {
  require(count >= 1 && count <= kMaxPoints, "there are ", count, " points; a flat grid needs between 1 and ",
          kMaxPoints);
}

// The grid of equal data that is already alive, or else of this.
Grid shared(const std::shared_ptr<const GridData>& data) {
  const auto matches = [&](const GridData& other) {
    return other.name == data->name && other.shape == data->shape && other.digest == data->digest &&
           other.ring_lengths == data->ring_lengths;
  };
  return grid_of(find_registered<GridData>(matches, data));
}

Grid gaussian_rings(std::string_view name, const std::vector<int64_t>& lengths) {
  const int64_t nlat = std::ssize(lengths);
  require(nlat >= 1 && nlat <= kMaxRings, "points_per_ring has ", nlat, " entries; expected between 1 and ",
          kMaxRings, ", one for each ring from pole to pole");
  for (int64_t i = 0; i < nlat; ++i) {
    require(lengths[i] >= 1 && lengths[i] <= kMaxLongitudes, "points_per_ring[", i, "] is ", lengths[i],
            "; expected from 1 to ", kMaxLongitudes);
  }
  const int64_t points = std::reduce(lengths.begin(), lengths.end());
  check_point_count(points);

  const auto data = std::make_shared<GridData>(GridKind::ReducedGaussian, name, std::vector{points});
  data->nlat = nlat;
  data->nlon = std::ranges::max(lengths);
  data->ring_lengths = lengths;
  data->make_rings = [nlat] { return gauss_legendre_rings(nlat); };
  return shared(data);
}

void check_points(const Points& points) {
  bool has_area = false;
  for (int64_t i = 0; i < points.size(); ++i) {
    check_interrupt(i);
    require(points.colatitude(i) >= -kFloat32Slack && points.colatitude(i) <= pi + kFloat32Slack,
            "colatitudes[", i, "] is ", points.colatitude(i),
            "; expected radians from 0 (north pole) to pi, that is (90 - latitude) * pi / 180");
    require(std::abs(points.longitude(i)) <= 4 * pi, "longitudes[", i, "] is ", points.longitude(i),
            "; expected radians between -4 pi and 4 pi, that is degrees * pi / 180");
    require(points.area(i) >= 0 && points.area(i) <= 4 * pi + kFloat32Slack, "areas[", i, "] is ",
            points.area(i),
            "; expected steradians, up to 4 pi: an area over the square of the planet's radius, or 0 for a "
            "point that is never read");
    has_area = has_area || points.area(i) > 0;
  }
  require(has_area, "all areas are 0; give some point a positive one, or pass no areas for equal ones");
}

void keep_points(const Grid& grid, Points points) {
  data_of(grid).points.get([&] {
    data_of(grid).count_bytes(points.numbers.size() * sizeof(double));
    return std::move(points);
  });
}

}  // namespace

Grid grid_awaiting_points(const std::vector<int64_t>& shape, const std::string& digest) {
  require(shape.size() == 1 || shape.size() == 2, "the points have ", shape.size(),
          " dimensions; expected 1 or 2, so flatten them");
  for (const int64_t size : shape) check_point_count(size);
  const auto data = std::make_shared<GridData>(GridKind::Points, "points", shape);
  check_point_count(data->nlat * data->nlon);
  data->digest = digest;
  return shared(data);
}

void supply_points(const Grid& grid, std::span<const double> numbers) {
  const GridData& data = data_of(grid);
  require(data.kind == GridKind::Points, "the grid ", grid, " takes no points; pass the layer's own grid");
  if (data.points.find() != nullptr) return;
  require(std::ssize(numbers) == 3 * grid.npoints() && digest_of(numbers) == data.digest, "points has ",
          numbers.size(), " numbers and is not the list that the spec names for ", grid,
          "; pass the layer's own, in float64");
  Points points{{numbers.begin(), numbers.end()}};
  check_points(points);
  keep_points(grid, std::move(points));
}

Grid grid_part(const Grid& whole, std::vector<int32_t> members) {
  const auto data = std::make_shared<GridData>(GridKind::Part, "part", std::vector{std::ssize(members)});
  // Parts of different grids must not share a plan, and none is ever saved.
  static std::atomic<int64_t> made{0};
  data->digest = std::to_string(++made);
  data->whole = whole;
  data->members = std::move(members);
  return grid_of(data);
}

}  // namespace detail

Grid Grid::reduced_gaussian(const std::vector<int64_t>& points_per_ring) {
  return detail::gaussian_rings("reduced-gaussian", points_per_ring);
}

Grid Grid::octahedral(int64_t n) {
  constexpr int64_t kLargest = 4000;  // its points stay within kMaxPoints
  detail::require(n >= 1 && n <= kLargest, "n is ", n, "; expected from 1 to ", kLargest,
                  " rings between a pole and the equator");
  std::vector<int64_t> lengths(2 * n);
  for (int64_t i = 0; i < n; ++i) lengths[i] = lengths[2 * n - 1 - i] = 20 + 4 * i;
  return detail::gaussian_rings("octahedral", lengths);
}

Grid Grid::from_points(const std::vector<double>& colatitudes, const std::vector<double>& longitudes,
                       const std::vector<double>& areas, std::vector<int64_t> shape) {
  using namespace detail;
  const int64_t count = std::ssize(colatitudes);
  check_point_count(count);
  require(std::ssize(longitudes) == count && (areas.empty() || std::ssize(areas) == count), "there are ",
          count, " colatitudes, ", longitudes.size(), " longitudes and ", areas.size(),
          " areas; give one of each per point, or no areas");

  Points points{colatitudes};
  points.numbers.insert(points.numbers.end(), longitudes.begin(), longitudes.end());
  points.numbers.insert(points.numbers.end(), areas.begin(), areas.end());
  points.numbers.resize(3 * count, 4 * pi / static_cast<double>(count));
  check_points(points);
  for (int64_t i = 0; i < count; ++i) points.numbers[i] = std::clamp(points.numbers[i], 0.0, pi);

  if (shape.empty()) shape = {count};
  Grid grid = grid_awaiting_points(shape, digest_of(points.numbers));
  require(grid.npoints() == count, "shape holds ", grid.npoints(), " points; expected the ", count,
          " that are given");
  keep_points(grid, std::move(points));
  return grid;
}

}  // namespace discosphere
