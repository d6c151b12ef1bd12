#include <discosphere/resample/conservative.h>

#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace discosphere::detail {
namespace {

using std::numbers::pi;
using Terms = std::vector<AxisMap::Term>;

// A thinner overlap is the rounding of two edges that coincide. It would let a NaN into the next cell.
constexpr double kSliver = 1e-13;
// The edges of a band or a box keep the rounding of its file's float32 axes. In radians.
constexpr double kRegionalSliver = 2 * kFloat32Slack;
// But a sliver is at most this share of either cell.
constexpr double kSliverShare = 0.01;

struct Interval {
  double begin;
  double end;
};

// Appends the overlaps of `target` with `sources`, which increase.
void add_overlaps(const std::vector<Interval>& sources, Interval target, double sliver, Terms& terms) {
  for (auto source = std::ranges::upper_bound(sources, target.begin, {}, &Interval::end);
       source != sources.end() && source->begin < target.end; ++source) {
    const double length = std::min(source->end, target.end) - std::max(source->begin, target.begin);
    const double narrower = std::min(source->end - source->begin, target.end - target.begin);
    if (length > std::min(sliver, kSliverShare * narrower))
      terms.push_back({source - sources.begin(), length});
  }
}

// The same round a circle, in radians.
Terms overlaps_in_longitude(const std::vector<Interval>& sources, Interval target, double sliver) {
  const double turns = std::floor((target.begin - sources.front().begin) / (2 * pi));
  Terms terms;
  for (const double shift : {2 * pi * turns, 2 * pi * (turns + 1)})
    add_overlaps(sources, {target.begin - shift, target.end - shift}, sliver, terms);
  return terms;
}

Terms as_mean(Terms terms) {
  double total = 0;
  for (const AxisMap::Term& term : terms) total += term.weight;
  for (AxisMap::Term& term : terms) term.weight /= total;
  return terms;
}

// A grid's cells. Rings count from the north.
class Cells {
 public:
  explicit Cells(const Grid& grid) : grid_(grid) {
    std::vector<double> colatitudes = grid.colatitudes();
    std::vector<double> weights = grid.weights();
    if (data_of(grid).south_first) {
      std::ranges::reverse(colatitudes);
      std::ranges::reverse(weights);
    }
    const double total = std::reduce(weights.begin(), weights.end());
    is_regional = (is_band(grid) || !has_whole_rings(grid)) && total < 2 - kFloat32Slack;
    double edge = is_regional ? northern_edge(colatitudes, weights.front()) : 0;
    for (const double weight : weights) {
      bands.push_back({edge, edge + (is_regional ? weight : weight * 2 / total)});
      edge = bands.back().end;
    }
    if (has_whole_rings(grid)) layout_ = ring_layout(grid);
  }

  std::vector<Interval> columns(int64_t ring) const {
    std::vector<Interval> cells;
    if (!has_whole_rings(grid_)) {
      const std::vector<double>& longitudes = data_of(grid_).longitudes;
      const std::vector<BoxColumn> box = box_columns(longitudes);
      for (size_t n = 0; n < box.size(); ++n)
        cells.push_back({longitudes[n] - box[n].west, longitudes[n] + box[n].east});
      return cells;
    }
    const RingLayout::Ring& own = layout_.rings[ring];
    const double first = std::remainder(own.first_longitude, 2 * pi);
    const auto edge = [&](int64_t n) {
      return first + pi * static_cast<double>(2 * n - 1) / static_cast<double>(own.count);
    };
    for (int64_t n = 0; n < own.count; ++n) cells.push_back({edge(n), edge(n + 1)});
    return cells;
  }

  // In a field. This is its own inverse.
  int64_t row(int64_t ring) const { return data_of(grid_).south_first ? std::ssize(bands) - 1 - ring : ring; }

  int64_t point(int64_t ring, int64_t column) const {
    return has_whole_rings(grid_) ? layout_.point(layout_.rings[ring], column)
                                  : row(ring) * grid_.nlon() + column;
  }

  bool is_regional;
  std::vector<Interval> bands;  // of 1 − cos(colatitude), which measures area

 private:
  // Cells meet halfway between rings. A lone ring lies in the middle of its own.
  static double northern_edge(const std::vector<double>& colatitudes, double weight) {
    const double theta = colatitudes.front();
    const double southern = colatitudes.size() > 1
                                ? (theta + colatitudes[1]) / 2
                                : theta + std::asin(std::min(weight / (2 * std::sin(theta)), 1.0));
    return std::max(1 - std::cos(std::min(southern, pi)) - weight, 0.0);
  }

  Grid grid_;
  RingLayout layout_;
};

Terms overlapping_rings(const Cells& source, const Cells& target, int64_t ring, const Grid& in,
                        const Grid& out) {
  Terms terms;
  const double width = std::sin(out.colatitudes()[target.row(ring)]);  // the area per radian
  const bool is_rounded = source.is_regional || target.is_regional;
  add_overlaps(source.bands, target.bands[ring], kSliver + (is_rounded ? kRegionalSliver * width : 0), terms);
  require(!terms.empty(), "the ring of ", out, " at latitude ",
          90 - out.colatitudes()[target.row(ring)] * 180 / pi, " lies outside ", in,
          "; resample to cells that overlap it");
  return terms;
}

}  // namespace

void check_has_cells(const Grid& in, const Grid& out) {
  for (const auto& [name, grid] : {std::pair{"grid_in", in}, {"grid_out", out}}) {
    require(data_of(grid).kind < GridKind::Points, name, " is ", grid,
            ", whose points have no cells; mode \"conservative\" needs rings on both grids, so use "
            "\"bilinear\", or from_latlon if it has two axes");
  }
}

SeparableMap overlaps_by_axis(const Grid& in, const Grid& out) {
  const Cells source(in);
  const Cells target(out);
  SeparableMap map{.lat = AxisMap(in.nlat()), .lon = AxisMap(in.nlon()), .ring_sums = {}};
  for (int64_t row = 0; row < out.nlat(); ++row) {
    Terms terms = overlapping_rings(source, target, target.row(row), in, out);
    for (AxisMap::Term& term : terms) term.source = source.row(term.source);
    map.lat.add_target(as_mean(terms));
  }
  const std::vector<Interval> columns = source.columns(0);
  for (const Interval column : target.columns(0))
    map.lon.add_target(as_mean(overlaps_in_longitude(columns, column, kSliver)));
  return map;
}

AxisMap overlaps_by_point(const Grid& in, const Grid& out) {
  for (const Grid& grid : {in, out}) check_listable(grid);
  const Cells source(in);
  const Cells target(out);
  const double sliver = has_whole_rings(in) && has_whole_rings(out) ? kSliver : kRegionalSliver;
  AxisMap by_ring(in.npoints());
  std::vector<int64_t> places(out.npoints());  // of each point there
  for (int64_t ring = 0; ring < out.nlat(); ++ring) {
    const std::vector<Interval> columns = target.columns(ring);
    std::vector<Terms> cells(columns.size());
    for (const auto [source_ring, depth] : overlapping_rings(source, target, ring, in, out)) {
      check_interrupt();
      const std::vector<Interval> source_columns = source.columns(source_ring);
      for (size_t n = 0; n < columns.size(); ++n) {
        for (const auto [column, width] : overlaps_in_longitude(source_columns, columns[n], sliver))
          cells[n].push_back({source.point(source_ring, column), depth * width});
      }
    }
    for (int64_t n = 0; n < std::ssize(cells); ++n) {
      require(!cells[n].empty(), "the cell of ", out, " at longitude ",
              (columns[n].begin + columns[n].end) * 90 / pi, " lies outside ", in,
              "; resample to cells that overlap it");
      places[target.point(ring, n)] = by_ring.targets();
      by_ring.add_target(as_mean(cells[n]));
    }
  }
  AxisMap map(in.npoints());
  for (const int64_t place : places)
    map.add_target({by_ring.terms(place).begin(), by_ring.terms(place).end()});
  return map;
}

}  // namespace discosphere::detail
