// What a spherical harmonic transform computes, with the defaults filled in.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/basis/grid.h>
#include <discosphere/harmonics/harmonic_norm.h>

#include <optional>

namespace discosphere::detail {

// Coefficients have the degrees l < lmax and the orders m < mmax.
struct Truncation {
  int64_t lmax;
  int64_t mmax;

  bool operator==(const Truncation&) const = default;
};

// As in torch-harmonics, 0 stands for the default.
Truncation resolve_truncation(const Grid& grid, Truncation given, Convention convention);
// The lmax, and mmax, of a convolution between two grids.
int64_t resolve_shared_degrees(const Grid& in, const Grid& out, int64_t given, Convention convention);

struct HarmonicSpec {
  Grid grid;
  Truncation truncation;
  HarmonicNorm norm;
  bool csphase;
  bool inverse;  // from coefficients to a field
  bool vector;
  Convention convention;

  // Of a field at one point, and of the coefficients of one harmonic.
  int64_t components() const { return vector ? 2 : 1; }

  void check() const;
  static HarmonicSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const HarmonicSpec& other) const;
};

}  // namespace discosphere::detail
