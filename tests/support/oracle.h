// docs/mathematics.md as slow, dense loops. It takes positions and weights from Grid, which has tests
// of its own, and shares no other code with the library: geometry is done with 3-vectors, every pair of
// points is visited, and the special functions come from other formulas.
#pragma once

#include <discosphere/basis/grid.h>

#include <string>
#include <vector>

namespace oracle {

using discosphere::Grid;

// In the default convention.
struct Filter {
  Grid in;
  Grid out;
  std::string basis = "morlet";
  std::vector<int64_t> shape{3, 3};
  double cutoff = 0.5;
  std::string normalization = "mean";
  std::string zero_support = "legacy";
  bool transposed = false;
};

// Ψ as [k][output point][input point].
std::vector<double> psi(const Filter& filter);

// The input point's area if it lies within the cutoff of the output point, else 0, as [output][input].
std::vector<double> attention_measure(const Grid& in, const Grid& out, double cutoff);

// Bilinear interpolation as [output point][input point].
std::vector<double> interpolation(const Grid& in, const Grid& out);

// Points all over the sphere, of unequal areas. Some are repeated, and some have no area.
Grid scattered(std::vector<int64_t> shape);

}  // namespace oracle
