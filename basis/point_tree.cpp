#include <discosphere/basis/point_tree.h>

#include <discosphere/support/integer.h>
#include <discosphere/support/interrupt.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail {
namespace {

constexpr double kPastAntipode = 5;        // as a squared chord
constexpr int64_t kPointsPerCheck = 4096;  // for an interrupt
constexpr int64_t kSmallestGroup = 4;      // of points, whose order no longer matters

double squared_distance(const Position& a, const Position& b) {
  double sum = 0;
  for (size_t axis = 0; axis < 3; ++axis) sum += (a[axis] - b[axis]) * (a[axis] - b[axis]);
  return sum;
}

void append(std::vector<Range>& ranges, Range more) {
  if (!ranges.empty() && ranges.back().end == more.begin) {
    ranges.back().end = more.end;
  } else {
    ranges.push_back(more);
  }
}

// The largest of distance(0) ... distance(count − 1).
template <class Distance>
double largest(int64_t count, const Distance& distance) {
  const std::vector<Range> pieces = cut({0, count}, kPointsPerCheck);
  std::vector<double> results(pieces.size());
  run_interruptibly(table_executor(), std::ssize(pieces), [&](int64_t piece) {
    check_interrupt();
    for (int64_t i = pieces[piece].begin; i < pieces[piece].end; ++i)
      results[piece] = std::max(results[piece], distance(i));
  });
  return std::ranges::max(results);
}

}  // namespace

Position position_of(const Points& points, int64_t point) {
  const double sine = std::sin(points.colatitude(point));
  return {sine * std::cos(points.longitude(point)), sine * std::sin(points.longitude(point)),
          std::cos(points.colatitude(point))};
}

double squared_chord(double arc) {
  return arc >= std::numbers::pi ? kPastAntipode : std::pow(2 * std::sin(arc / 2), 2);
}

// In the steps of squared_distance, so that rounding cannot put a point outside these bounds.
std::pair<double, double> PointTree::Node::distances(const Position& centre) const {
  double nearest = 0;
  double furthest = 0;
  for (size_t axis = 0; axis < 3; ++axis) {
    const double below = low[axis] - centre[axis];
    const double above = centre[axis] - high[axis];
    const double gap = std::max({below, above, 0.0});
    nearest += gap * gap;
    furthest += std::min(below, above) * std::min(below, above);
  }
  return {nearest, furthest};
}

PointTree::PointTree(const Points& points, bool without_zero_areas) {
  items_.reserve(points.size());
  for (int64_t n = 0; n < points.size(); ++n) {
    check_interrupt(n);
    if (!without_zero_areas || points.area(n) > 0)
      items_.push_back({position_of(points, n), static_cast<int32_t>(n)});
  }
  divide({0, size()}, /*makes_node=*/true);
}

// Halves the widest side. Within a leaf that only orders the points.
void PointTree::divide(Range ranks, bool makes_node) {
  const std::span items(items_.data() + ranks.begin, ranks.size());
  Node node{{2, 2, 2}, {-2, -2, -2}, ranks, 0};
  for (const Item& item : items) {
    for (size_t axis = 0; axis < 3; ++axis) {
      node.low[axis] = std::min(node.low[axis], item.position[axis]);
      node.high[axis] = std::max(node.high[axis], item.position[axis]);
    }
  }
  const size_t number = nodes_.size();
  if (makes_node) nodes_.push_back(node);
  if (ranks.size() <= kSmallestGroup) return;
  if (ranks.size() > kPointsPerCheck) check_interrupt();

  const size_t axis = std::ranges::max({size_t{0}, size_t{1}, size_t{2}}, {},
                                       [&](size_t a) { return node.high[a] - node.low[a]; });
  const bool is_inner = ranks.size() > kLeafPoints;
  const int64_t half_of_leaf = ranks.size() > 2 * kSmallestGroup ? 2 * kSmallestGroup : kSmallestGroup;
  const int64_t half = is_inner ? round_up(ranks.size() / 2, kLeafPoints) : half_of_leaf;
  std::ranges::nth_element(items, items.begin() + half, {},
                           [&](const Item& item) { return item.position[axis]; });
  divide({ranks.begin, ranks.begin + half}, is_inner);
  if (is_inner) nodes_[number].second_child = std::ssize(nodes_);
  divide({ranks.begin + half, ranks.end}, is_inner);
}

std::vector<int32_t> PointTree::order() const {
  std::vector<int32_t> points(items_.size());
  std::ranges::transform(items_, points.begin(), &Item::point);
  return points;
}

void PointTree::find(const Position& centre, double reach, std::vector<Range>& found) const {
  found.clear();
  find(0, centre, reach, found);
}

void PointTree::find(int64_t node, const Position& centre, double reach, std::vector<Range>& found) const {
  const Node& box = nodes_[node];
  const auto [nearest, furthest] = box.distances(centre);
  if (nearest > reach) return;
  if (furthest <= reach) return append(found, box.ranks);
  if (box.second_child != 0) {
    find(node + 1, centre, reach, found);
    return find(box.second_child, centre, reach, found);
  }
  for (int64_t rank = box.ranks.begin; rank < box.ranks.end; ++rank) {
    if (squared_distance(position(rank), centre) <= reach) append(found, {rank, rank + 1});
  }
}

double PointTree::nearest(const Position& centre, double beyond) const {
  double best = kPastAntipode;
  approach(0, centre, beyond < 0 ? -1 : squared_chord(beyond), best);
  return 2 * std::asin(std::min(std::sqrt(best) / 2, 1.0));
}

void PointTree::approach(int64_t node, const Position& centre, double beyond, double& best) const {
  const Node& box = nodes_[node];
  const auto [nearest, furthest] = box.distances(centre);
  if (nearest >= best || furthest <= beyond) return;
  if (box.second_child != 0) {
    std::array children{node + 1, box.second_child};
    if (nodes_[children[1]].distances(centre).first < nodes_[children[0]].distances(centre).first)
      std::swap(children[0], children[1]);
    for (const int64_t child : children) approach(child, centre, beyond, best);
    return;
  }
  for (int64_t rank = box.ranks.begin; rank < box.ranks.end; ++rank) {
    const double distance = squared_distance(position(rank), centre);
    if (distance > beyond) best = std::min(best, distance);
  }
}

double widest_gap(const Points& points) {
  const PointTree tree(points, /*without_zero_areas=*/false);
  std::vector<Range> here;
  tree.find(tree.position(0), squared_chord(kCoincident), here);
  if (here.front().size() == tree.size()) return 0;
  return largest(tree.size(), [&](int64_t rank) { return tree.nearest(tree.position(rank), kCoincident); });
}

double farthest_from(const Points& sources, const Points& targets) {
  const PointTree tree(sources, /*without_zero_areas=*/true);
  return largest(targets.size(), [&](int64_t n) { return tree.nearest(position_of(targets, n), -1); });
}

bool any_within(const Points& sources, const Points& targets, double radius) {
  // A layer between a grid and itself, or a finer one, is settled here, before any tree is built.
  const double reach = squared_chord(radius);
  const Position first = position_of(targets, 0);
  for (int64_t n = 0; n < sources.size(); ++n) {
    if (sources.area(n) > 0 && squared_distance(position_of(sources, n), first) <= reach) return true;
  }

  const PointTree tree(sources, /*without_zero_areas=*/true);
  std::vector<Range> found;
  for (int64_t n = 0; n < targets.size() && found.empty(); ++n) {
    check_interrupt(n);
    tree.find(position_of(targets, n), reach, found);
  }
  return !found.empty();
}

}  // namespace discosphere::detail
