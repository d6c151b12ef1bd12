#include <discosphere/resample/point_interpolation.h>

#include <discosphere/support/integer.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;
using Terms = std::vector<AxisMap::Term>;

// A longer ring's mean is left to the caller. Fingerprints depend on this.
constexpr int64_t kMostPoleTerms = 32;

constexpr size_t kNorth = AddedPoles::kNorth;
constexpr size_t kSouth = AddedPoles::kSouth;

const RingLayout::Ring& nearest_ring(const RingLayout& layout, size_t pole) {
  return pole == kNorth ? layout.rings.front() : layout.rings.back();
}

// Rounding grows with the number of steps, so nearness is judged in radians.
Terms between_longitudes(int64_t left, int64_t right, double east_of_left, double gap) {
  if (east_of_left < kSamePlace) return {{left, 1}};
  return gap - east_of_left < kSamePlace ? Terms{{right, 1}} : between(left, right, east_of_left / gap);
}

double east_of(double longitude, double origin) {
  const double turns = (longitude - origin) / (2 * pi);
  return (turns - std::floor(turns)) * 2 * pi;
}

// The colatitudes that a grid's cells cover. A band reaches a pole that is about a step away.
class Latitudes {
 public:
  explicit Latitudes(const Grid& grid) {
    const bool band = is_band(grid);
    if (!band && has_whole_rings(grid)) return;
    std::vector<double> rings = grid.colatitudes();
    std::ranges::sort(rings);
    const size_t last = rings.size() - 1;
    const auto edge = [&](double from_pole, double step) {
      return band && from_pole < 1.5 * step ? 0 : from_pole - step / 2;
    };
    north_ = edge(rings[0], last > 0 ? rings[1] - rings[0] : 0);
    south_ = pi - edge(pi - rings[last], last > 0 ? rings[last] - rings[last - 1] : 0);
  }

  bool cover(double colatitude) const {
    return colatitude >= north_ - kFloat32Slack && colatitude <= south_ + kFloat32Slack;
  }

 private:
  double north_ = 0;
  double south_ = pi;
};

// Nodes are the rings, north first, between the poles.
class WholeRings {
 public:
  WholeRings(const Grid& grid, const AddedPoles& poles)
      : layout_(ring_layout(grid)), poles_(poles), points_(grid.npoints()) {
    lacks_north_ = layout_.rings.front().colatitude > kSamePlace;
    if (lacks_north_) nodes.push_back(0);
    for (const RingLayout::Ring& ring : layout_.rings) nodes.push_back(ring.colatitude);
    if (nodes.back() < pi - kSamePlace) nodes.push_back(pi);
  }

  static bool covers(double /*longitude*/) { return true; }

  Terms along(int64_t node, double longitude) const {
    const int64_t number = lacks_north_ ? node - 1 : node;
    if (number < 0 || number == std::ssize(layout_.rings)) return at_pole(number < 0 ? kNorth : kSouth);
    const RingLayout::Ring& ring = layout_.rings[number];
    const double step = 2 * pi / static_cast<double>(ring.count);
    const double east = east_of(longitude, ring.first_longitude);
    const auto left = static_cast<int64_t>(east / step);
    return between_longitudes(layout_.point(ring, wrap(left, ring.count)),
                              layout_.point(ring, wrap(left + 1, ring.count)),
                              east - step * static_cast<double>(left), step);
  }

  std::vector<double> nodes;

 private:
  Terms at_pole(size_t pole) const {
    if (poles_.has(pole)) return {{points_ + poles_.place_of(pole), 1}};
    const RingLayout::Ring& ring = nearest_ring(layout_, pole);
    Terms mean;
    for (int64_t n = 0; n < ring.count; ++n)
      mean.push_back({layout_.point(ring, n), 1 / static_cast<double>(ring.count)});
    return mean;
  }

  RingLayout layout_;
  const AddedPoles& poles_;
  int64_t points_;
  bool lacks_north_;
};

// In the outer half of an edge cell, a point takes the edge's value.
class BoxRings {
 public:
  explicit BoxRings(const Grid& grid)
      : nodes(grid.colatitudes()), box_(data_of(grid)), columns_(box_columns(box_.longitudes)) {
    std::ranges::sort(nodes);
  }

  bool covers(double longitude) const {
    const Place place = place_of(longitude);
    return place.east <= columns_[place.left].east + kFloat32Slack ||
           place.gap - place.east <= columns_[place.right].west + kFloat32Slack;
  }

  Terms along(int64_t node, double longitude) const {
    const int64_t start = (box_.south_first ? box_.nlat - 1 - node : node) * box_.nlon;
    const auto [left, right, east, gap] = place_of(longitude);
    if (!columns_[left].meets_next) return {{start + (2 * east < gap ? left : right), 1}};
    return between_longitudes(start + left, start + right, east, gap);
  }

  std::vector<double> nodes;

 private:
  struct Place {
    int64_t left;
    int64_t right;
    double east;  // of the left column
    double gap;
  };

  Place place_of(double longitude) const {
    const std::vector<double>& axis = box_.longitudes;
    const double unwrapped = axis.front() + east_of(longitude, axis.front());
    const int64_t left = std::ranges::upper_bound(axis, unwrapped) - axis.begin() - 1;
    const int64_t right = (left + 1) % box_.nlon;
    return {left, right, unwrapped - axis[left], axis[right] - axis[left] + (right == 0 ? 2 * pi : 0)};
  }

  const GridData& box_;
  std::vector<BoxColumn> columns_;
};

template <class Source>
AxisMap interpolated(const Source& source, const Grid& in, const Grid& out, int64_t sources) {
  const Points& targets = grid_points(out);
  const Latitudes latitudes(in);
  AxisMap map(sources);
  Terms terms;
  for (int64_t n = 0; n < targets.size(); ++n) {
    check_interrupt(n);
    const double theta = targets.colatitude(n);
    const double longitude = targets.longitude(n);
    require(latitudes.cover(theta) && source.covers(longitude), "point ", n, " of ", out, ", at latitude ",
            90 - theta * 180 / pi, " and longitude ", longitude * 180 / pi, ", lies outside ", in,
            "; resample to points within its cells");
    terms.clear();
    for (const auto [node, share] : among(source.nodes, theta)) {
      for (const auto [point, weight] : source.along(node, longitude))
        terms.push_back({point, share * weight});
    }
    map.add_target(terms);
  }
  return map;
}

// How many of the part's points come before this point of the whole grid.
int64_t number_in(const Grid& part, int64_t point) {
  const std::vector<int32_t>& members = data_of(part).members;
  return std::ranges::lower_bound(members, point) - members.begin();
}

}  // namespace

AddedPoles poles_to_add(const Grid& in, const Grid& out, bool angles) {
  require(data_of(in).kind < GridKind::Points, "grid_in is ", in,
          ", which has no rings to interpolate along; use a convolution from it, or from_latlon if it has "
          "two axes");
  AddedPoles poles;
  if (!has_whole_rings(in)) return poles;
  const RingLayout layout = ring_layout(in);
  for (const size_t pole : {kNorth, kSouth}) {
    const RingLayout::Ring& ring = nearest_ring(layout, pole);
    const auto is_beyond = [&](double theta) {
      return pole == kNorth ? theta < ring.colatitude : theta > ring.colatitude;
    };
    const bool reached =
        data_of(out).kind == GridKind::Points || std::ranges::any_of(out.colatitudes(), is_beyond);
    if (!reached || std::abs(ring.colatitude - (pole == kNorth ? 0 : pi)) <= kSamePlace ||
        (!angles && ring.count <= kMostPoleTerms))
      continue;
    if (layout.order.empty()) poles.rings[pole] = {{ring.start, ring.start + ring.count}};
    for (int64_t n = 0; !layout.order.empty() && n < ring.count; ++n)
      poles.rings[pole].push_back({layout.point(ring, n), layout.point(ring, n) + 1});
  }
  return poles;
}

void check_rings_within(const Grid& in, const Grid& out) {
  if (!is_band(in)) return;
  const Latitudes latitudes(in);
  for (const double theta : out.colatitudes()) {
    require(latitudes.cover(theta), "the ring of ", out, " at latitude ", 90 - theta * 180 / pi,
            " lies outside ", in, "; resample to points within its cells");
  }
}

AxisMap interpolate_points(const Grid& in, const Grid& out, const AddedPoles& poles) {
  const int64_t sources = in.npoints() + poles.count();
  return has_whole_rings(in) ? interpolated(WholeRings(in, poles), in, out, sources)
                             : interpolated(BoxRings(in), in, out, sources);
}

void list_sources(const AxisMap& map, const AddedPoles& poles, int64_t target,
                  std::vector<int32_t>& sources) {
  const int64_t points = map.sources() - poles.count();
  sources.clear();
  for (const auto [source, weight] : map.terms(target)) {
    if (source < points) {
      sources.push_back(static_cast<int32_t>(source));
      continue;
    }
    for (const Range range : poles.rings[poles.pole_at(source - points)]) {
      for (int64_t point = range.begin; point < range.end; ++point)
        sources.push_back(static_cast<int32_t>(point));
    }
  }
}

// A part has a pole if it has all of that ring.
AddedPoles poles_within(const AddedPoles& whole, const Grid& in_part) {
  AddedPoles poles;
  for (const size_t pole : {kNorth, kSouth}) {
    for (const Range range : whole.rings[pole])
      poles.rings[pole].push_back({number_in(in_part, range.begin), number_in(in_part, range.end)});
    if (!std::ranges::equal(poles.rings[pole], whole.rings[pole], {}, &Range::size, &Range::size))
      poles.rings[pole].clear();
  }
  return poles;
}

AxisMap map_within(const AxisMap& whole, const AddedPoles& whole_poles, const Grid& in_part,
                   const Grid& out_part) {
  const AddedPoles poles = poles_within(whole_poles, in_part);
  const int64_t points = whole_of(in_part).npoints();
  AxisMap map(in_part.npoints() + poles.count());
  for (const int32_t target : data_of(out_part).members) {
    Terms terms;
    for (const auto [source, weight] : whole.terms(target)) {
      const int64_t number = source < points
                                 ? number_in(in_part, source)
                                 : in_part.npoints() + poles.place_of(whole_poles.pole_at(source - points));
      terms.push_back({number, weight});
    }
    map.add_target(terms);
  }
  return map;
}

}  // namespace discosphere::detail
