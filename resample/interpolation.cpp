#include <discosphere/resample/interpolation.h>

#include <discosphere/basis/spec.h>
#include <discosphere/support/cache.h>
#include <discosphere/support/integer.h>
#include <discosphere/support/names.h>

#include <array>
#include <cmath>
#include <numbers>

namespace discosphere {
namespace {

constexpr std::array<detail::Named<ResampleMode>, 2> kModes{{
    {"bilinear", ResampleMode::Bilinear},
    {"bilinear-spherical", ResampleMode::BilinearSpherical},
}};

}  // namespace

ResampleMode resample_mode_named(std::string_view name) { return detail::value_named(kModes, "mode", name); }
std::string_view name_of(ResampleMode mode) { return detail::name_of(kModes, mode); }

namespace detail {
namespace {

using std::numbers::pi;
using Terms = std::vector<AxisMap::Term>;

constexpr double kSamePlace = 1e-12;

// A point that coincides with a neighbour takes that one alone, so a NaN beside it stays out.
Terms between(int64_t left, int64_t right, double t) {
  if (t < kSamePlace) return {{left, 1}};
  if (t > 1 - kSamePlace) return {{right, 1}};
  return {{left, 1 - t}, {right, t}};
}

AxisMap along_longitude(const Grid& in, const Grid& out) {
  const double offset =
      (out.first_longitude() - in.first_longitude()) / (2 * pi) * static_cast<double>(in.nlon());
  AxisMap map(in.nlon());
  for (int64_t q = 0; q < out.nlon(); ++q) {
    const auto [whole, rest] = std::div(q * in.nlon(), out.nlon());
    const double beyond = static_cast<double>(rest) / static_cast<double>(out.nlon()) + offset;
    const int64_t left = whole + static_cast<int64_t>(std::floor(beyond));
    map.add_target(between(wrap(left, in.nlon()), wrap(left + 1, in.nlon()), beyond - std::floor(beyond)));
  }
  return map;
}

Terms among(const std::vector<double>& nodes, double theta) {
  if (nodes.size() == 1) return {{0, 1}};
  const int64_t right = std::upper_bound(nodes.begin() + 1, nodes.end() - 1, theta) - nodes.begin();
  return between(right - 1, right, (theta - nodes[right - 1]) / (nodes[right] - nodes[right - 1]));
}

Interpolation interpolation_from(const Json& fields) {
  const Grid in = grid_from_json(fields.at("in"));
  const Grid out = grid_from_json(fields.at("out"));
  const bool angles =
      resample_mode_named(fields.at("mode").get<std::string>()) == ResampleMode::BilinearSpherical;

  std::vector<double> nodes = in.colatitudes();
  const bool north = out.colatitudes().front() < nodes.front() - kSamePlace;
  const bool south = out.colatitudes().back() > nodes.back() + kSamePlace;
  if (north) nodes.insert(nodes.begin(), 0);
  if (south) nodes.push_back(pi);

  const int64_t rings = angles ? std::ssize(nodes) : in.nlat();
  SeparableMap map{.lat = AxisMap(rings), .lon = along_longitude(in, out), .ring_sums = AxisMap(rings)};
  for (const double theta : out.colatitudes()) {
    Terms on_rings;
    Terms on_poles;
    for (const auto [node, weight] : among(nodes, theta)) {
      const int64_t ring = north && !angles ? node - 1 : node;
      const int64_t nearest = std::clamp<int64_t>(ring, 0, rings - 1);
      if (ring == nearest) {
        on_rings.push_back({ring, weight});
      } else {
        on_poles.push_back({nearest, weight / static_cast<double>(in.nlon())});
      }
    }
    map.lat.add_target(on_rings);
    map.ring_sums.add_target(on_poles);
  }
  return {in, out, angles, angles && north, angles && south, map, map.transposed()};
}

}  // namespace

Range Interpolation::source_rings(Range out_rings) const {
  const std::vector<double>& nodes = in_grid.colatitudes();
  const double north = out_grid.colatitudes()[out_rings.begin] + kSamePlace / 2;
  const double south = out_grid.colatitudes()[out_rings.end - 1] - kSamePlace / 2;
  const int64_t first = std::ranges::upper_bound(nodes, north) - nodes.begin() - 1;
  const int64_t last = std::ranges::lower_bound(nodes, south) - nodes.begin();
  return {std::max<int64_t>(first, 0), std::min(last + 1, in_grid.nlat())};
}

std::string interpolation_spec(const Grid& in_grid, const Grid& out_grid, ResampleMode mode) {
  for (const Grid* grid : {&in_grid, &out_grid}) grid->weights();  // computed now, and not in the first call
  return write_spec(
      kInterpolationKind,
      {{"in", grid_to_json(in_grid)}, {"out", grid_to_json(out_grid)}, {"mode", name_of(mode)}});
}

std::shared_ptr<const Interpolation> shared_interpolation(std::string_view spec) {
  static Cache<Interpolation> cache;
  return cache.get(spec, [&] {
    return std::make_shared<const Interpolation>(read_spec(kInterpolationKind, spec, interpolation_from));
  });
}

}  // namespace detail
}  // namespace discosphere
