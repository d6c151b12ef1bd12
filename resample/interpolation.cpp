#include <discosphere/resample/interpolation.h>

#include <discosphere/basis/spec_json.h>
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

constexpr std::string_view kKind = "resample";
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

}  // namespace

InterpolationSpec InterpolationSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) {
    return InterpolationSpec{grid_from_json(fields.at("in")), grid_from_json(fields.at("out")),
                             resample_mode_named(fields.at("mode").get<std::string>())};
  });
}

std::string InterpolationSpec::to_json() const {
  return write_spec(
      kKind,
      {{"in", grid_to_json(in_grid)}, {"out", grid_to_json(out_grid)}, {"mode", discosphere::name_of(mode)}});
}

bool InterpolationSpec::operator==(const InterpolationSpec& other) const {
  return mode == other.mode && same_in_spec(in_grid, other.in_grid) && same_in_spec(out_grid, other.out_grid);
}

InterpolationPlan::InterpolationPlan(const InterpolationSpec& of_spec)
    : Plan(of_spec.to_json()), spec(of_spec), angles(spec.mode == ResampleMode::BilinearSpherical) {
  const Grid& in = spec.in_grid;
  const Grid& out = spec.out_grid;
  std::vector<double> nodes = in.colatitudes();
  const bool north = out.colatitudes().front() < nodes.front() - kSamePlace;
  const bool south = out.colatitudes().back() > nodes.back() + kSamePlace;
  if (north) nodes.insert(nodes.begin(), 0);
  if (south) nodes.push_back(pi);

  const int64_t rings = angles ? std::ssize(nodes) : in.nlat();
  forward = {.lat = AxisMap(rings), .lon = along_longitude(in, out), .ring_sums = AxisMap(rings)};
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
    forward.lat.add_target(on_rings);
    forward.ring_sums.add_target(on_poles);
  }
  caller_adds_north = angles && north;
  caller_adds_south = angles && south;
  adjoint = forward.transposed();
  count_bytes(forward.bytes() + adjoint.bytes());
}

Range InterpolationPlan::source_rings(Range out_rings) const {
  const std::vector<double>& nodes = spec.in_grid.colatitudes();
  const double north = spec.out_grid.colatitudes()[out_rings.begin] + kSamePlace / 2;
  const double south = spec.out_grid.colatitudes()[out_rings.end - 1] - kSamePlace / 2;
  const int64_t first = std::ranges::upper_bound(nodes, north) - nodes.begin() - 1;
  const int64_t last = std::ranges::lower_bound(nodes, south) - nodes.begin();
  return {std::max<int64_t>(first, 0), std::min(last + 1, spec.in_grid.nlat())};
}

int64_t InterpolationPlan::pair_count() const {
  return forward.lat.term_count() * forward.lon.term_count() +
         forward.ring_sums.term_count() * forward.lon.sources() * forward.lon.targets();
}

std::optional<Fingerprint> InterpolationPlan::fingerprint() const {
  Fingerprint sums{};
  int64_t number = 0;
  for (const AxisMap* axis : {&forward.lat, &forward.lon, &forward.ring_sums}) {
    for (int64_t target = 0; target < axis->targets(); ++target) {
      for (const auto [source, weight] : axis->terms(target))
        add_to_fingerprint(sums, hashed(hashed(hashed(0, number), target), source), weight);
    }
    ++number;
  }
  return sums;
}

std::shared_ptr<const InterpolationPlan> interpolation_plan(const InterpolationSpec& spec) {
  return plan_of_spec<InterpolationPlan>(spec);
}

std::shared_ptr<const InterpolationPlan> interpolation_plan(std::string_view json) {
  return plan_of_json<InterpolationPlan>(json);
}

}  // namespace detail
}  // namespace discosphere
