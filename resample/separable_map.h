// Pooling and interpolation as one kind of linear map: a sparse matrix along each axis.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace discosphere::detail {

namespace gpu {
struct MapTables;
}

// Each target position is a weighted sum of a few source positions.
class AxisMap {
 public:
  struct Term {
    int64_t source;
    double weight;
  };

  AxisMap() = default;
  explicit AxisMap(int64_t sources) : sources_(sources) {}
  static AxisMap identity(int64_t size);

  // Appends the next target position.
  void add_target(const std::vector<Term>& terms);

  int64_t sources() const { return sources_; }
  int64_t targets() const { return std::ssize(begin_) - 1; }
  std::span<const Term> terms(int64_t target) const {
    return {terms_.data() + begin_[target], terms_.data() + begin_[target + 1]};
  }
  int64_t term_count() const { return std::ssize(terms_); }
  AxisMap transposed() const;
  // With both sources and targets in reverse.
  AxisMap flipped() const;
  size_t bytes() const { return begin_.size() * sizeof(int64_t) + terms_.size() * sizeof(Term); }

 private:
  int64_t sources_ = 0;
  std::vector<int64_t> begin_{0};  // [target], and the end
  std::vector<Term> terms_;
};

// Linear interpolation at the fraction t of the way. A point that coincides with a neighbour takes that one
// alone, so a NaN beside it stays out.
inline constexpr double kSamePlace = 1e-12;
std::vector<AxisMap::Term> between(int64_t left, int64_t right, double t);

// The same among increasing nodes. Beyond them, the nearest.
std::vector<AxisMap::Term> among(const std::vector<double>& nodes, double place);

// y[l', j, q] = Σ level[l', l] · (lat[j, i] · lon[q, p] + ring_sums[j, i]) · x[l, i, p]
struct SeparableMap {
  AxisMap level = AxisMap::identity(1);
  AxisMap lat;
  AxisMap lon;
  // How a pole that the source lacks takes the mean of its nearest ring. It may have no targets.
  AxisMap ring_sums;

  // For a field with its points down one column.
  static SeparableMap of_points(AxisMap points) {
    return {.lat = std::move(points), .lon = AxisMap::identity(1), .ring_sums = {}};
  }

  SeparableMap transposed() const {
    return {level.transposed(), lat.transposed(), lon.transposed(), ring_sums.transposed()};
  }
  size_t bytes() const { return level.bytes() + lat.bytes() + lon.bytes() + ring_sums.bytes(); }
};

}  // namespace discosphere::detail
