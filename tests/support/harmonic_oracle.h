// The harmonic transforms as dense matrices, from the standard library's spherical Legendre functions.
#pragma once

#include <discosphere/basis/grid.h>

#include <cmath>
#include <complex>
#include <numbers>
#include <vector>

namespace oracle {

// Orthonormal, with the Condon–Shortley phase. A grid with a pole is no good for `vector`.
struct Harmonics {
  discosphere::Grid grid;
  int64_t lmax;
  int64_t mmax;
  bool inverse = false;
  bool vector = false;

  int64_t components() const { return vector ? 2 : 1; }
};

// M as [component of a][l][m][component of x][point]. A transform is a = M x, and an inverse one x = Re(Mᴴ
// a).
inline std::vector<std::complex<double>> harmonic_matrix(const Harmonics& transform) {
  const auto& [grid, lmax, mmax, inverse, vector] = transform;
  const auto coords = grid.coords();
  const std::vector<double> areas = grid.areas();
  const int64_t points = grid.npoints();
  const int64_t components = transform.components();
  std::vector<std::complex<double>> matrix(components * lmax * mmax * components * points);
  for (int l = 0; l < lmax; ++l) {
    for (int m = 0; m <= l && m < mmax && (!grid.is_regular() || 2 * m <= grid.nlon()); ++m) {
      const bool counts_once = m == 0 || (grid.is_regular() && 2 * m == grid.nlon());
      for (int64_t n = 0; n < points; ++n) {
        const auto [theta, lambda] = coords[n];
        const double weight =
            inverse ? (counts_once ? 1 : 2) : areas[n] / (vector && l > 0 ? l * (l + 1) : 1);
        const std::complex<double> phase = std::polar(weight, -m * lambda);
        const auto entry = [&](int64_t of_a, int64_t of_x) -> auto& {
          return matrix[(((of_a * transform.lmax + l) * transform.mmax + m) * components + of_x) * points +
                        n];
        };
        const double value = std::sph_legendre(l, m, theta);
        entry(0, 0) = phase * value;
        if (!vector) continue;
        const double raised =
            m < l ? std::sqrt((l - m) * (l + m + 1)) * std::sph_legendre(l, m + 1, theta) : 0;
        entry(0, 0) = phase * (m * value / std::tan(theta) + raised);
        entry(1, 1) = -entry(0, 0);
        entry(0, 1) = entry(1, 0) = phase * std::complex(0.0, -m * value / std::sin(theta));
      }
    }
  }
  return matrix;
}

// Mirrored or not, with and without an equator, turned, south first, in any order, and with short rings.
inline std::vector<discosphere::Grid> grids_without_poles() {
  using discosphere::Grid;
  return {Grid::legendre_gauss(6, 12),
          Grid::legendre_gauss(7, 11),
          Grid::from_rings({0.2, 0.9, 1.3, std::numbers::pi - 0.9, 2.7}, {1, 2, 3, 1, 2}, 9, -0.7),
          Grid::from_latlon({-75, -45, -15, 15, 45, 75}, {-170, -110, -50, 10, 70, 130}),
          Grid::healpix(2),
          Grid::healpix(2, discosphere::HealpixOrder::Nested),
          Grid::reduced_gaussian({1, 2, 5, 13, 8, 4, 3})};
}

}  // namespace oracle
