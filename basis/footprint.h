// Which points of a source grid lie within a given distance of each point of a target grid.
//
// Put both grids' longitudes on one fine circle of L = lcm(source nlon, target nlon) steps. Source point p
// then lies  m = p · source_step − q · target_step  (mod L) steps east of target point q, and the distance
// between them depends on the two rings and m alone. A disk cuts each pair of rings in one interval of m:
// an arc. Each m of an arc is a tap. Exchanging the grids only negates m, so one table of values per tap
// serves an operator and its adjoint, at any ratio of longitudes.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/support/executor.h>
#include <discosphere/support/integer.h>

#include <cstdint>
#include <span>
#include <vector>

namespace discosphere::detail {

// A disk reaches slightly past the cutoff, so that points exactly one cutoff away are inside.
inline constexpr double kRadiusPerCutoff = 1.001;

struct Arc {
  int64_t source_ring;
  int64_t first;   // the first m; may be negative
  int64_t length;  // from 1 to L
  int64_t tap;     // the number of the tap at `first`
};

// The source points that one target point has on one arc: first, first + 1, ... (mod nlon).
struct Run {
  int64_t first;
  int64_t length;  // may be 0
  int64_t tap;     // the tap of the first point; the others follow at Footprint::run_tap_step()
};

// Some rings of a layer's input and some of its output.
struct RingWindow {
  Range in;
  Range out;

  bool operator==(const RingWindow& other) const = default;
};

class Footprint {
 public:
  // Refuses a footprint of more than `max_taps`.
  Footprint(const Grid& source, const Grid& target, double radius, int64_t max_taps);

  // The same taps, with source and target exchanged.
  Footprint reversed() const;
  // The taps between these source (`in`) and target (`out`) rings, in their order, all numbered from zero.
  Footprint within(RingWindow window) const;

  GridSize source() const { return source_; }
  GridSize target() const { return target_; }
  int64_t circle() const { return source_step_ * source_.nlon; }
  int64_t taps() const { return taps_; }
  // Of a target and a source point.
  int64_t pairs() const { return taps_ * (target_.nlon / phases()); }
  size_t bytes() const { return arcs_.size() * sizeof(Arc) + ring_begin_.size() * sizeof(int64_t); }

  // Target point q + phases() has the runs of q, shift() source points further east.
  int64_t phases() const { return source_step_; }
  int64_t shift() const { return target_step_; }

  // Ordered by source ring.
  std::span<const Arc> arcs(int64_t target_ring) const {
    return {arcs_.data() + ring_begin_[target_ring], arcs_.data() + ring_begin_[target_ring + 1]};
  }
  int64_t ring_taps(int64_t target_ring) const;
  // Whether this target point's disk holds any source point.
  bool has_taps(int64_t target_ring, int64_t target_point) const {
    return std::ranges::any_of(arcs(target_ring),
                               [&](const Arc& arc) { return run(arc, target_point).length > 0; });
  }
  // The smallest range that holds every source ring which these target rings reach.
  Range source_rings(Range target_rings) const;

  // The tap at first + 1 minus the tap at first.
  int64_t tap_step() const { return tap_step_; }
  int64_t run_tap_step() const { return tap_step_ * source_step_; }

  Run run(const Arc& arc, int64_t target_point) const {
    const int64_t begin = arc.first + target_point * target_step_;
    const int64_t first = ceil_div(begin, source_step_);
    return {first, ceil_div(begin + arc.length, source_step_) - first,
            arc.tap + (first * source_step_ - begin) * tap_step_};
  }

 private:
  Footprint(GridSize source, GridSize target);

  GridSize source_;
  GridSize target_;
  int64_t source_step_;
  int64_t target_step_;
  int64_t tap_step_ = 1;
  int64_t taps_ = 0;
  std::vector<int64_t> ring_begin_;
  std::vector<Arc> arcs_;
};

// The largest difference in longitude at which points at colatitudes a and b, |a − b| ≤ radius, are within
// `radius` of each other.
double half_width(double a, double b, double radius);

// Of colatitudes in either order, those within `radius` of `centre`.
Range rings_within(const std::vector<double>& colatitudes, double centre, double radius);

// Refuses, without computing a large grid's rings, nearly every footprint that would be refused with them.
void check_size_roughly(const Grid& source, const Grid& target, double radius, int64_t max_taps);

// For any grids. The least cutoff that gives every target point a source point, rounded up for a message.
double smallest_cutoff(const Grid& source, const Grid& target);

// Whether the footprint would have any, without building it.
bool has_taps(const Grid& source, const Grid& target, double radius);

}  // namespace discosphere::detail
