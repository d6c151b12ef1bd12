#include <discosphere/basis/latlon.h>

#include <discosphere/basis/band_areas.h>
#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/limits.h>
#include <discosphere/support/require.h>
#include <discosphere/support/warning.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace discosphere {
namespace detail {
namespace {

using std::numbers::pi;
using Axis = std::vector<double>;

constexpr double kDegree = pi / 180;
constexpr double kFloat32Degrees = 4e-5;  // the rounding of 360 in float32

// How far a file's rounding may have moved a node, in radians: files hold float32, or as few as two decimals.
// The named grids differ by a fifth of a step or more.
double slack(double step) { return std::clamp(step / 12, kFloat32Degrees * kDegree, 0.006 * kDegree); }

// The same for the distance between two longitudes. Summing float32 steps, as arange does, drifts by 0.02°.
double drift(double step) { return std::clamp(step / 3, 2 * kFloat32Degrees * kDegree, 0.03 * kDegree); }

bool is_near(const Axis& first, const Axis& second, double tolerance) {
  return std::ranges::equal(first, second, [&](double a, double b) { return std::abs(a - b) <= tolerance; });
}

Axis evenly_spaced(double first, double step, size_t count) {
  Axis axis(count);
  for (size_t i = 0; i < count; ++i) axis[i] = first + step * static_cast<double>(i);
  return axis;
}

// Whether these increasing longitudes, as radians, divide the circle evenly.
bool is_whole_ring(const Axis& longitudes) {
  const double step = 2 * pi / static_cast<double>(longitudes.size());
  return is_near(longitudes, evenly_spaced(longitudes.front(), step, longitudes.size()), drift(step));
}

void check_axis(const Axis& axis, const char* name, int64_t longest, double largest, const char* range) {
  require(!axis.empty() && std::ssize(axis) <= longest, name, " has ", axis.size(),
          " entries; expected between 1 and ", longest);
  for (size_t i = 0; i < axis.size(); ++i)
    require(std::abs(axis[i]) <= largest + kFloat32Degrees, name, '[', i, "] is ", axis[i], "; expected ",
            range);
}

// Axes that would span the globe as radians are refused. Others that small may be a real box.
std::string check_for_radians(const Axis& lat, const Axis& lon) {
  const auto [west, east] = std::ranges::minmax(lon);
  const auto [south, north] = std::ranges::minmax(lat);
  const double reach = std::max(north, -south);
  const std::string remedy = "; from_latlon takes degrees, so multiply by 180 / pi";
  require(lon.size() < 3 || (!is_whole_ring(lon) && std::abs(east - west - 2 * pi) >= 1e-5), "lon runs from ",
          west, " to ", east, ", which is a circle in radians", remedy);
  require(std::abs(reach - pi / 2) > 1e-5, "lat runs from ", south, " to ", north,
          ", which reaches a pole in radians", remedy);
  if (reach > pi / 2 || std::max(east, -west) > 2 * pi) return "";
  return concat("lat runs from ", south, " to ", north, " and lon from ", west, " to ", east,
                ": a small box off West Africa, unless these are radians", remedy, " if they are");
}

Axis colatitudes_of(const Axis& lat) {
  Axis theta;
  for (size_t i = 0; i < lat.size(); ++i) {
    require(
        i == 0 || (lat[1] > lat[0] ? lat[i] > lat[i - 1] : lat[i] < lat[i - 1]), "lat[", i, "] is ", lat[i],
        " after ", lat[i - (i > 0)],
        "; the axis must be sorted, north first or south first and without repeats, so sort it and the data");
    theta.push_back(std::clamp((90 - lat[i]) * kDegree, 0.0, pi));
  }
  return theta;
}

// In radians, and increasing: an axis may pass 360 or 180 once, and start again.
Axis unwrapped_longitudes(const Axis& lon) {
  Axis east{lon.front() * kDegree};
  double turns = 0;
  for (size_t i = 1; i < lon.size(); ++i) {
    if (lon[i] < lon[i - 1] - 180) turns += 360;
    const double span = lon[i] + turns - lon.front();
    east.push_back((lon[i] + turns) * kDegree);
    require(std::abs(span - 360) * kDegree > drift(i > 1 ? east[i - 1] - east[i - 2] : 0), "lon[", i, "] is ",
            lon[i], ", which repeats the first column, ", lon.front(),
            ", 360 degrees on; drop the repeated column from the axis and the data");
    require(east[i] > east[i - 1] && span < 360, "lon[", i, "] is ", lon[i], " after ", lon[i - 1],
            "; the axis must be sorted west to east, without repeats, so sort it and the data");
  }
  return east;
}

// The named grid whose colatitudes these are, up to a file's rounding.
std::optional<Grid> named_grid_with(const Axis& theta, int64_t nlon, double first_longitude) {
  const int64_t nlat = std::ssize(theta);
  if (nlat < 2) return std::nullopt;
  const bool south_first = theta.front() > theta.back();
  const double step = pi / static_cast<double>(nlat);
  for (const char* name : {"equiangular", "legendre-gauss", "lobatto", "trapezoidal", "equidistant"}) {
    Grid grid = named_grid(name, nlat, nlon, first_longitude, south_first);
    Axis rough = rough_colatitudes(grid);
    if (south_first) std::ranges::reverse(rough);
    if (!rough.empty() && !is_near(theta, rough, kRoughError * step + slack(step))) continue;
    if (is_near(theta, grid.colatitudes(), slack(step))) return grid;
  }
  return std::nullopt;
}

// Cells meet halfway between rings. An edge ring's cell is as deep on its outer side, or ends at a pole that
// is less than a step away. `lone_step` is the depth of a single ring.
Rings cells_of(Axis theta, double lone_step) {
  const size_t count = theta.size();
  const bool south_first = theta.front() > theta.back();
  if (south_first) std::ranges::reverse(theta);
  const double step = pi / static_cast<double>(count);
  if (Axis centred = evenly_spaced(step / 2, step, count); is_near(theta, centred, slack(step)))
    theta = std::move(centred);

  const auto outer_edge = [](double from_pole, double gap) {
    return from_pole < 0.9 * gap ? 0 : from_pole - gap / 2;
  };
  Axis edges{outer_edge(theta.front(), count > 1 ? theta[1] - theta[0] : lone_step)};
  for (size_t i = 1; i < count; ++i) edges.push_back((theta[i - 1] + theta[i]) / 2);
  edges.push_back(pi -
                  outer_edge(pi - theta.back(), count > 1 ? theta.back() - theta[count - 2] : lone_step));

  Rings rings{theta, {}};
  for (size_t i = 0; i < count; ++i) rings.weights.push_back(area_between(edges[i], edges[i + 1]));
  if (south_first) rings.reverse();
  return rings;
}

// The nearest multiple of half a step, if rounding explains the difference.
double snapped(double longitude, double step, double tolerance) {
  const double nearest = std::round(2 * longitude / step) * step / 2 + 0.0;  // no negative zero
  return std::abs(longitude - nearest) <= tolerance ? nearest : longitude;
}

// To float32's rounding.
bool has_points(const Grid& grid, const Points& points) {
  const Points& own = grid_points(grid);
  for (int64_t n = 0; n < own.size(); ++n) {
    if (std::abs(own.colatitude(n) - points.colatitude(n)) > kFloat32Slack ||
        std::abs(std::remainder(own.longitude(n) - points.longitude(n), 2 * pi)) > kFloat32Slack ||
        std::abs(own.area(n) - points.area(n)) > kFloat32Slack * own.area(n))
      return false;
  }
  return true;
}

// Grids that the first column of these points could belong to.
std::vector<Grid> regular_candidates(const Points& points, GridSize size) {
  if (size.nlat > kMaxRings || size.nlon > kMaxLongitudes) return {};
  const double step = 2 * pi / static_cast<double>(size.nlon);
  Rings rings;
  for (int64_t ring = 0; ring < size.nlat; ++ring) {
    rings.colatitudes.push_back(points.colatitude(ring * size.nlon));
    rings.weights.push_back(points.area(ring * size.nlon) / step);
  }
  const Axis& theta = rings.colatitudes;
  const auto out_of_order = [&](double a, double b) { return rings.is_south_first() ? a <= b : a >= b; };
  if (std::ranges::adjacent_find(theta, out_of_order) != theta.end() || std::ranges::min(rings.weights) == 0)
    return {};

  const double first = snapped(points.longitude(0), step, kFloat32Slack);
  const Grid plain = latlon_grid(rings, size.nlon, first);
  return {named_grid_with(theta, size.nlon, first).value_or(plain), plain};
}

}  // namespace

bool is_band(const Grid& grid) {
  return grid.name() == "latlon" &&
         std::reduce(grid.weights().begin(), grid.weights().end()) < 2 - kFloat32Slack;
}

std::pair<Grid, std::string> read_latlon(const Axis& latitudes, const Axis& longitudes) {
  check_axis(latitudes, "lat", kMaxRings, 90, "degrees from -90 to 90, with lat before lon");
  check_axis(longitudes, "lon", kMaxLongitudes, 720, "degrees east, such as 0 to 360 or -180 to 180");
  const std::string warning = check_for_radians(latitudes, longitudes);
  const Axis theta = colatitudes_of(latitudes);
  const Axis east = unwrapped_longitudes(longitudes);
  if (!is_whole_ring(east)) return {box_grid(cells_of(theta, east[1] - east[0]), east), warning};

  const int64_t nlon = std::ssize(east);
  const double step = 2 * pi / static_cast<double>(nlon);
  const double first = snapped(east.front(), step, slack(step));
  const std::optional<Grid> named = named_grid_with(theta, nlon, first);
  return {named ? *named : latlon_grid(cells_of(theta, step), nlon, first), warning};
}

Grid recognized(const Grid& points) {
  std::vector<Grid> candidates;
  if (points.shape().size() == 2) {
    candidates = regular_candidates(grid_points(points), size_of(points));
  } else if (const int64_t side = std::llround(std::sqrt(static_cast<double>(points.npoints()) / 12));
             12 * side * side == points.npoints() && side <= kMaxHealpixSide) {
    candidates = {Grid::healpix(side)};
  }
  for (const Grid& grid : candidates) {
    if (has_points(grid, grid_points(points))) return grid;
  }
  return points;
}

}  // namespace detail

Grid Grid::from_latlon(const std::vector<double>& latitudes, const std::vector<double>& longitudes) {
  auto [grid, warning] = detail::read_latlon(latitudes, longitudes);
  detail::warn(warning);
  return grid;
}

}  // namespace discosphere
