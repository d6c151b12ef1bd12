#include <discosphere/basis/footprint.h>

#include <discosphere/basis/limits.h>
#include <discosphere/basis/point_tree.h>
#include <discosphere/basis/quadrature.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

double haversine(double angle) {
  const double half_sine = std::sin(angle / 2);
  return half_sine * half_sine;
}

// To four digits, so that the printed number itself is enough.
double rounded_up(double value) {
  const double unit = std::pow(10.0, std::floor(std::log10(value)) - 3);
  return (std::floor(value / unit + 1e-6) + 1) * unit;
}

// Two grids, with their rings where they are or where they roughly are.
struct RingPairs {
  const Grid& source;
  const Grid& target;
  const std::vector<double>& source_rings;
  const std::vector<double>& target_rings;
  double radius;

  int64_t count() const {
    int64_t pairs = 0;
    for (const double a : target_rings) pairs += rings_within(source_rings, a, radius).size();
    return pairs;
  }

  // Calls visit(source ring, first step, length) for each arc of a target ring.
  template <class Visit>
  void for_each_arc(int64_t target_ring, const Visit& visit) const {
    check_interrupt();
    const int64_t circle = std::lcm(source.nlon(), target.nlon());
    const double steps_per_radian = static_cast<double>(circle) / (2 * pi);
    const double centre = (target.first_longitude() - source.first_longitude()) * steps_per_radian;
    const double a = target_rings[target_ring];
    const Range rings = rings_within(source_rings, a, radius);
    for (int64_t i = rings.begin; i < rings.end; ++i) {
      const double width = half_width(a, source_rings[i], radius);
      const auto first = static_cast<int64_t>(std::ceil(centre - width * steps_per_radian));
      const auto last = static_cast<int64_t>(std::floor(centre + width * steps_per_radian));
      const int64_t length = width == pi ? circle : std::min(last - first + 1, circle);
      if (length > 0) visit(i, first, length);
    }
  }

  bool has_more_taps_than(int64_t most) const {
    int64_t taps = 0;
    for (int64_t ring = 0; ring < target.nlat() && taps <= most; ++ring)
      for_each_arc(ring, [&](int64_t, int64_t, int64_t length) { taps += length; });
    return taps > most;
  }
};

[[noreturn]] void refuse_size(const Grid& source, const Grid& target, double radius) {
  refuse("theta_cutoff ", radius / kRadiusPerCutoff, " between the grids ", source, " and ", target,
         " needs too large a table; use a smaller cutoff, fewer basis functions, or longitude counts "
         "with a larger common divisor");
}

// The greatest distance from a target point to its nearest source point.
double covering_radius(const Grid& source, const Grid& target) {
  if (is_flat(source, target)) return farthest_from(grid_points(source), grid_points(target));

  // All source rings share their longitudes, so on every target ring the worst point is the one furthest
  // in longitude from them.
  const double spacing = 2 * pi / static_cast<double>(source.nlon());
  double gap = 0;
  for (int64_t q = 0; q < target.nlon(); ++q) {
    const double longitude = 2 * pi * static_cast<double>(q) / static_cast<double>(target.nlon());
    const double offset = longitude + target.first_longitude() - source.first_longitude();
    gap = std::max(gap, std::abs(std::remainder(offset, spacing)));
  }
  double worst = 0;
  for (const double a : target.colatitudes()) {
    check_interrupt();
    double nearest = 1;
    for (const double b : source.colatitudes()) {
      nearest = std::min(nearest, haversine(a - b) + std::sin(a) * std::sin(b) * haversine(gap));
    }
    worst = std::max(worst, nearest);
  }
  return 2 * std::asin(std::sqrt(worst));
}

}  // namespace

// From hav r = hav(a − b) + sin a · sin b · hav d.
double half_width(double a, double b, double radius) {
  const double spare = haversine(radius) - haversine(a - b);
  const double needed = std::sin(a) * std::sin(b);
  if (radius >= pi || spare >= needed || needed < 1e-30) return pi;
  return 2 * std::asin(std::sqrt(std::max(spare, 0.0) / needed));
}

Range rings_within(const std::vector<double>& colatitudes, double centre, double radius) {
  if (colatitudes.front() > colatitudes.back()) {
    return {std::ranges::lower_bound(colatitudes, centre + radius, std::greater()) - colatitudes.begin(),
            std::ranges::upper_bound(colatitudes, centre - radius, std::greater()) - colatitudes.begin()};
  }
  return {std::ranges::lower_bound(colatitudes, centre - radius) - colatitudes.begin(),
          std::ranges::upper_bound(colatitudes, centre + radius) - colatitudes.begin()};
}

// Rough rings move no distance by more than their errors, so a disk that much smaller holds no more points.
void check_size_roughly(const Grid& source, const Grid& target, double radius, int64_t max_taps) {
  const std::vector<double> sources = rough_colatitudes(source);
  const std::vector<double> targets = rough_colatitudes(target);
  if (sources.empty() && targets.empty()) return;
  const auto error = [](const std::vector<double>& rough) {
    return rough.empty() ? 0 : kRoughError * pi / static_cast<double>(rough.size());
  };
  const RingPairs pairs{source, target, sources.empty() ? source.colatitudes() : sources,
                        targets.empty() ? target.colatitudes() : targets,
                        radius - error(sources) - error(targets)};
  if (pairs.radius > 0 && (pairs.count() > kMaxRingPairs || pairs.has_more_taps_than(max_taps)))
    refuse_size(source, target, radius);
}

Footprint::Footprint(GridSize source, GridSize target)
    : source_(source),
      target_(target),
      source_step_(target.nlon / std::gcd(source.nlon, target.nlon)),
      target_step_(source.nlon / std::gcd(source.nlon, target.nlon)) {}

Footprint::Footprint(const Grid& source, const Grid& target, double radius, int64_t max_taps)
    : Footprint(size_of(source), size_of(target)) {
  check_size_roughly(source, target, radius, max_taps);
  const RingPairs pairs{source, target, source.colatitudes(), target.colatitudes(), radius};
  const int64_t most_arcs = pairs.count();
  if (most_arcs > kMaxRingPairs) refuse_size(source, target, radius);
  arcs_.reserve(most_arcs);
  ring_begin_.push_back(0);
  for (int64_t ring = 0; ring < target_.nlat; ++ring) {
    pairs.for_each_arc(ring, [&](int64_t source_ring, int64_t first, int64_t length) {
      arcs_.push_back({source_ring, first, length, taps_});
      taps_ += length;
      if (taps_ > max_taps) refuse_size(source, target, radius);
    });
    ring_begin_.push_back(std::ssize(arcs_));
  }
}

Footprint Footprint::reversed() const {
  check_interrupt();
  Footprint result(target_, source_);
  result.tap_step_ = -tap_step_;
  result.taps_ = taps_;
  result.ring_begin_.resize(source_.nlat + 1);
  for (const Arc& arc : arcs_) ++result.ring_begin_[arc.source_ring + 1];
  std::partial_sum(result.ring_begin_.begin(), result.ring_begin_.end(), result.ring_begin_.begin());

  result.arcs_.resize(arcs_.size());
  std::vector<int64_t> next = result.ring_begin_;
  for (int64_t ring = 0; ring < target_.nlat; ++ring) {
    check_interrupt();
    for (const Arc& arc : arcs(ring)) {
      const int64_t last = arc.length - 1;
      result.arcs_[next[arc.source_ring]++] = {ring, -(arc.first + last), arc.length,
                                               arc.tap + last * tap_step_};
    }
  }
  return result;
}

Footprint Footprint::within(RingWindow window) const {
  Footprint result({window.in.size(), source_.nlon}, {window.out.size(), target_.nlon});
  result.ring_begin_.push_back(0);
  for (int64_t ring = window.out.begin; ring < window.out.end; ++ring) {
    check_interrupt();
    for (const Arc& arc : arcs(ring)) {
      if (arc.source_ring < window.in.begin || arc.source_ring >= window.in.end) continue;
      result.arcs_.push_back({arc.source_ring - window.in.begin, arc.first, arc.length, result.taps_});
      result.taps_ += arc.length;
    }
    result.ring_begin_.push_back(std::ssize(result.arcs_));
  }
  return result;
}

int64_t Footprint::ring_taps(int64_t target_ring) const {
  int64_t sum = 0;
  for (const Arc& arc : arcs(target_ring)) sum += arc.length;
  return sum;
}

Range Footprint::source_rings(Range target_rings) const {
  Range reach{source_.nlat, 0};
  for (int64_t ring = target_rings.begin; ring < target_rings.end; ++ring) {
    if (arcs(ring).empty()) continue;
    reach.begin = std::min(reach.begin, arcs(ring).front().source_ring);
    reach.end = std::max(reach.end, arcs(ring).back().source_ring + 1);
  }
  return reach.size() > 0 ? reach : Range{};
}

double smallest_cutoff(const Grid& source, const Grid& target) {
  return rounded_up(covering_radius(source, target) / kRadiusPerCutoff);
}

bool has_taps(const Grid& source, const Grid& target, double radius) {
  if (is_flat(source, target)) return any_within(grid_points(source), grid_points(target), radius);
  return RingPairs{source, target, source.colatitudes(), target.colatitudes(), radius}.has_more_taps_than(0);
}

}  // namespace discosphere::detail
