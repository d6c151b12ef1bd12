// Everything that differs between conventions, in one place.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/basis/grid.h>

#include <optional>

namespace discosphere::detail {

struct ReleaseRules {
  Normalization default_normalization;
  bool cutoff_from_ring_gap;   // else π / (nlat − 1)
  bool additive_guard;         // divide by s + 1e-9, not by max(s, 1e-9)
  bool none_keeps_area;        // Normalization::None still multiplies by the point's area
  bool gaussian_morlet;        // a Gaussian window and four times the frequencies
  bool unit_zernike;           // Zernike polynomials are divided by their norm
  bool float32_knots;          // the hats' knots are rounded to float32
  bool early_neighborhood;     // scale by all key channels, before the bias; equal nlon only
  bool triangular_truncation;  // lmax = mmax, and by default no more degrees than the rings integrate exactly
  bool schmidt_vectors;        // both functions of a vector transform have their own degree's Schmidt factor
};

ReleaseRules rules_of(Convention convention);

// The given cutoff, checked, or else the convention's default for `grid`.
double resolve_cutoff(std::optional<double> cutoff, const Grid& grid, Convention convention);

}  // namespace discosphere::detail
