// Ring positions and weights of the named grids.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace discosphere::detail {

struct Rings {
  std::vector<double> colatitudes;
  std::vector<double> weights;

  bool is_south_first() const { return colatitudes.front() > colatitudes.back(); }
  void reverse() {
    std::ranges::reverse(colatitudes);
    std::ranges::reverse(weights);
  }

  bool operator==(const Rings&) const = default;
};

// North first.
Rings clenshaw_curtis_rings(int64_t count);
Rings gauss_legendre_rings(int64_t count);
Rings gauss_lobatto_rings(int64_t count);
Rings trapezoidal_rings(int64_t count);
Rings equidistant_rings(int64_t count);

// The first three rules cost count² operations. These give their colatitudes at once, to within
// kRoughError · π / count.
inline constexpr double kRoughError = 0.04;
std::vector<double> rough_clenshaw_curtis(int64_t count);
std::vector<double> rough_gauss_legendre(int64_t count);
std::vector<double> rough_gauss_lobatto(int64_t count);

}  // namespace discosphere::detail
