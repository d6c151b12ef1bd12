#include <discosphere/disco/symmetry.h>

#include <discosphere/support/interrupt.h>

#include <algorithm>
#include <cmath>

namespace discosphere::detail {
namespace {

// Relative to a function's largest value. Rounding in the geometry of fine grids reaches 1e-12.
constexpr double kTolerance = 1e-11;

// Tracks, for each function, how far pairs of taps are from being equal and from being opposite.
class Comparison {
 public:
  explicit Comparison(const Stencil& stencil)
      : stencil_(stencil),
        largest_(stencil.basis_size),
        sum_(stencil.basis_size),
        difference_(stencil.basis_size) {}

  // `other` is negative where the footprint has no such tap.
  void add(int64_t tap, int64_t other) {
    check_interrupt(tap);
    const int64_t size = stencil_.basis_size;
    for (int64_t k = 0; k < size; ++k) {
      const double a = stencil_.values[tap * size + k];
      const double b = other < 0 ? 0 : stencil_.values[other * size + k];
      largest_[k] = std::max(largest_[k], std::abs(a));
      sum_[k] = std::max(sum_[k], std::abs(a + b));
      difference_[k] = std::max(difference_[k], std::abs(a - b));
    }
  }

  bool equal(int64_t k) const { return difference_[k] <= kTolerance * largest_[k]; }
  bool opposite(int64_t k) const { return sum_[k] <= kTolerance * largest_[k]; }

 private:
  const Stencil& stencil_;
  std::vector<double> largest_;
  std::vector<double> sum_;
  std::vector<double> difference_;
};

int64_t tap_at(const Footprint& footprint, const Arc& arc, int64_t step) {
  const int64_t along = wrap(step - arc.first, footprint.circle());
  return along < arc.length ? arc.tap + along : -1;
}

std::vector<Component> find_components(const Stencil& stencil) {
  const Footprint& footprint = stencil.forward;
  Comparison east_west(stencil);
  for (int64_t ring = 0; ring < footprint.target().nlat; ++ring) {
    for (const Arc& arc : footprint.arcs(ring)) {
      for (int64_t n = 0; n < arc.length; ++n)
        east_west.add(arc.tap + n, tap_at(footprint, arc, -(arc.first + n)));
    }
  }
  std::vector<Component> components;
  for (int64_t k = 0; k < stencil.basis_size; ++k) {
    const bool has_odd = !east_west.equal(k);
    const bool has_even = !has_odd || !east_west.opposite(k);
    if (has_even) components.push_back({k, false, false});
    if (has_odd) components.push_back({k, true, has_even});
  }
  return components;
}

std::vector<int> find_north_south_signs(const Stencil& stencil) {
  const Footprint& footprint = stencil.forward;
  Comparison north_south(stencil);
  for (int64_t ring = 0; 2 * ring < footprint.target().nlat; ++ring) {
    const std::span<const Arc> arcs = footprint.arcs(ring);
    const std::span<const Arc> images = footprint.arcs(footprint.target().nlat - 1 - ring);
    if (arcs.size() != images.size()) return {};
    for (size_t i = 0; i < arcs.size(); ++i) {
      const Arc& arc = arcs[i];
      const Arc& image = images[arcs.size() - 1 - i];
      if (arc.source_ring + image.source_ring != footprint.source().nlat - 1 || arc.length != image.length)
        return {};
      for (int64_t n = 0; n < arc.length; ++n)
        north_south.add(arc.tap + n, tap_at(footprint, image, arc.first + n));
    }
  }
  std::vector<int> signs;
  for (int64_t k = 0; k < stencil.basis_size; ++k) {
    if (!north_south.equal(k) && !north_south.opposite(k)) return {};
    signs.push_back(north_south.equal(k) ? 1 : -1);
  }
  return signs;
}

}  // namespace

Symmetry find_symmetry(const Stencil& stencil) {
  return {find_components(stencil), find_north_south_signs(stencil)};
}

}  // namespace discosphere::detail
