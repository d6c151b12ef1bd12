// A k-d tree of points on the unit sphere. Its order puts points that lie close together side by side, so
// that the points near any place are a few ranges of it. A point's rank is its position in that order.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/support/executor.h>

#include <array>

namespace discosphere::detail {

using Position = std::array<double, 3>;

Position position_of(const Points& points, int64_t point);

// The squared chord of an arc. It is the same from either end, to the last bit, and so decides who is a
// neighbour.
double squared_chord(double arc);

class PointTree {
 public:
  // Any aligned group of up to so many points, a power of two, is compact.
  static constexpr int64_t kLeafPoints = 16;

  PointTree(const Points& points, bool without_zero_areas);

  int64_t size() const { return std::ssize(items_); }
  int32_t point(int64_t rank) const { return items_[rank].point; }
  const Position& position(int64_t rank) const { return items_[rank].position; }
  std::vector<int32_t> order() const;

  // The ranks of the points within a squared chord of `centre`, as ranges that do not touch.
  void find(const Position& centre, double reach, std::vector<Range>& found) const;

  // The arc to the nearest point that is further than `beyond`, which may be negative. π if there is none.
  double nearest(const Position& centre, double beyond) const;

 private:
  struct Item {
    Position position;
    int32_t point;
  };

  // A node's first child follows it.
  struct Node {
    Position low;
    Position high;
    Range ranks;
    int64_t second_child;  // 0 for a leaf

    // Squared chords to the box's nearest and furthest place.
    std::pair<double, double> distances(const Position& centre) const;
  };

  void divide(Range ranks, bool makes_node);
  void find(int64_t node, const Position& centre, double reach, std::vector<Range>& found) const;
  void approach(int64_t node, const Position& centre, double beyond, double& best) const;

  std::vector<Item> items_;
  std::vector<Node> nodes_;
};

// The largest distance from a point to the nearest one that lies elsewhere; 0 if all coincide.
double widest_gap(const Points& points);

// The greatest distance from a target to its nearest source of positive area.
double farthest_from(const Points& sources, const Points& targets);

bool any_within(const Points& sources, const Points& targets, double radius);

}  // namespace discosphere::detail
