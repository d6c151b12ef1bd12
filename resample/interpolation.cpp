#include <discosphere/resample/interpolation.h>

#include <discosphere/basis/spec_json.h>
#include <discosphere/resample/conservative.h>
#include <discosphere/support/integer.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;
using Terms = std::vector<AxisMap::Term>;

constexpr std::string_view kKind = "resample";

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

// The input's colatitudes, north first, with the poles that the output needs.
struct Nodes {
  explicit Nodes(const InterpolationSpec& spec) : colatitudes(spec.in_grid.colatitudes()) {
    std::ranges::sort(colatitudes);
    const auto [first, last] = std::ranges::minmax(spec.out_grid.colatitudes());
    north = first < colatitudes.front() - kSamePlace;
    south = last > colatitudes.back() + kSamePlace;
    if (north) colatitudes.insert(colatitudes.begin(), 0);
    if (south) colatitudes.push_back(pi);
  }

  std::vector<double> colatitudes;
  bool north;
  bool south;
};

SeparableMap between_rings(const InterpolationSpec& spec, bool angles) {
  const Grid& in = spec.in_grid;
  const Nodes nodes(spec);
  const int64_t rings = angles ? std::ssize(nodes.colatitudes) : in.nlat();
  SeparableMap map{
      .lat = AxisMap(rings), .lon = along_longitude(in, spec.out_grid), .ring_sums = AxisMap(rings)};
  for (const double theta : spec.out_grid.colatitudes()) {
    Terms on_rings;
    Terms on_poles;
    for (const auto [node, weight] : among(nodes.colatitudes, theta)) {
      const int64_t from_north = nodes.north && !angles ? node - 1 : node;
      const int64_t ring = data_of(in).south_first ? rings - 1 - from_north : from_north;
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
  return map;
}

std::shared_ptr<const InterpolationPlan> plan_of_wholes(const InterpolationSpec& spec) {
  return interpolation_plan({whole_of(spec.in_grid), whole_of(spec.out_grid), spec.mode});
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
      {{"in", grid_to_json(in_grid)}, {"out", grid_to_json(out_grid)}, {"mode", discosphere::name_of(mode)}},
      /*oldest_version=*/mode == ResampleMode::Conservative ? 2 : 1);
}

bool InterpolationSpec::operator==(const InterpolationSpec& other) const {
  return mode == other.mode && same_in_spec(in_grid, other.in_grid) && same_in_spec(out_grid, other.out_grid);
}

InterpolationPlan::InterpolationPlan(const InterpolationSpec& of_spec)
    : Plan(of_spec.to_json()),
      spec(of_spec),
      angles(spec.mode == ResampleMode::BilinearSpherical),
      conserves(spec.mode == ResampleMode::Conservative) {
  if (data_of(spec.in_grid).kind == GridKind::Part) {
    added_poles = poles_within(plan_of_wholes(spec)->added_poles, spec.in_grid);
  } else if (conserves) {
    check_has_cells(spec.in_grid, spec.out_grid);
  } else if (is_flat()) {
    added_poles = poles_to_add(spec.in_grid, spec.out_grid, angles);
  } else if (angles) {
    const Nodes nodes(spec);
    caller_adds_first_ring = data_of(spec.in_grid).south_first ? nodes.south : nodes.north;
    caller_adds_last_ring = data_of(spec.in_grid).south_first ? nodes.north : nodes.south;
  }
}

AxisMap InterpolationPlan::map_of_points() const {
  const auto& [in, out, mode] = spec;
  return conserves ? overlaps_by_point(in, out) : interpolate_points(in, out, added_poles);
}

SeparableMap InterpolationPlan::make_map() const {
  const auto& [in, out, mode] = spec;
  if (!is_flat()) return conserves ? overlaps_by_axis(in, out) : between_rings(spec, angles);
  if (data_of(in).kind != GridKind::Part) return SeparableMap::of_points(map_of_points());
  const auto whole = plan_of_wholes(spec);
  return SeparableMap::of_points(whole->with_map_of_points([&](const AxisMap& points) {
    return map_within(points, whole->added_poles, spec.in_grid, spec.out_grid);
  }));
}

const SeparableMap& InterpolationPlan::map(bool adjoint) const {
  return maps_.get(adjoint, [&] {
    SeparableMap fresh = adjoint ? map(/*adjoint=*/false).transposed() : make_map();
    count_bytes(fresh.bytes());
    return fresh;
  });
}

GridSize InterpolationPlan::source_size() const {
  const Grid& in = spec.in_grid;
  if (is_flat()) return {in.npoints() + added_poles.count(), 1};
  return {in.nlat() + (caller_adds_first_ring ? 1 : 0) + (caller_adds_last_ring ? 1 : 0), in.nlon()};
}

GridSize InterpolationPlan::target_size() const {
  return is_flat() ? GridSize{spec.out_grid.npoints(), 1} : size_of(spec.out_grid);
}

Range InterpolationPlan::source_rings(Range out_rings) const {
  std::vector<double> nodes = spec.in_grid.colatitudes();
  std::ranges::sort(nodes);
  const auto [north, south] = std::minmax(spec.out_grid.colatitudes()[out_rings.begin],
                                          spec.out_grid.colatitudes()[out_rings.end - 1]);
  const int64_t first = std::ranges::upper_bound(nodes, north + kSamePlace / 2) - nodes.begin() - 1;
  const int64_t last = std::ranges::lower_bound(nodes, south - kSamePlace / 2) - nodes.begin();
  const int64_t count = std::ssize(nodes);
  const Range rings = overlap({first, last + 1}, {0, count});
  return data_of(spec.in_grid).south_first ? Range{count - rings.end, count - rings.begin} : rings;
}

int64_t InterpolationPlan::pair_count() const {
  const SeparableMap& forward = map(/*adjoint=*/false);
  return forward.lat.term_count() * forward.lon.term_count() +
         forward.ring_sums.term_count() * forward.lon.sources() * forward.lon.targets();
}

std::optional<Fingerprint> InterpolationPlan::fingerprint() const {
  const SeparableMap& forward = map(/*adjoint=*/false);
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
  auto plan = plan_of_spec<InterpolationPlan>(spec);
  if (!plan->is_flat() && !plan->conserves) check_rings_within(spec.in_grid, spec.out_grid);
  plan->map(/*adjoint=*/false);  // refuses points outside a box now, and not in the first call
  return plan;
}

std::shared_ptr<const InterpolationPlan> interpolation_plan(std::string_view json) {
  return plan_of_json<InterpolationPlan>(json);
}

}  // namespace discosphere::detail
