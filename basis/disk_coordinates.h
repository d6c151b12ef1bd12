// Where a point lies on the disk around a centre.
#pragma once

#include <discosphere/basis/grid_data.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail {

struct Polar {
  double r;
  double phi;  // from south through east, in [0, 2π)
};

// Sees the points of one colatitude from a centre at another.
class RingView {
 public:
  RingView(double centre, double point)
      : sin_a_(std::sin(centre)),
        cos_a_(std::cos(centre)),
        sin_b_(std::sin(point)),
        cos_b_(std::cos(point)) {}

  // `east` is the point's longitude minus the centre's. The centre itself is at (0, 0).
  Polar at(double east) const {
    const double sin_d = std::sin(east);
    const double cos_d = std::cos(east);
    const double x = cos_a_ * cos_d * sin_b_ - sin_a_ * cos_b_;
    const double y = sin_d * sin_b_;
    const double z = sin_a_ * cos_d * sin_b_ + cos_a_ * cos_b_;
    const double r = std::atan2(std::sqrt(x * x + y * y), z);
    if (r < kCoincident) return {0, 0};
    const double phi = std::atan2(y, x);
    return {r, phi < 0 ? phi + 2 * std::numbers::pi : phi};
  }

 private:
  double sin_a_, cos_a_, sin_b_, cos_b_;
};

}  // namespace discosphere::detail
