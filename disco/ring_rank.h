// On a ring with few taps, the K functions are combinations of fewer: a disk of five points has room for
// five, and one that stays on its own ring sees no difference between north and south. The weights can take
// up those combinations ring by ring, which shortens the channel mixing by as much.
#pragma once

#include <discosphere/basis/stencil.h>

#include <vector>

namespace discosphere::detail {

// Ψ[tap][k] = Σ_j values[tap][j] · shares[j][k], with taps counted along the ring's arcs.
struct ReducedRing {
  int64_t rank = 0;            // K, and no values, where reducing would not pay
  std::vector<double> values;  // [tap][j]
  std::vector<double> shares;  // [j][k]

  bool reduced() const { return !shares.empty(); }
};

// One for each target ring of the stencil's forward or adjoint footprint. Combinations have terms of both
// signs, which cancel only up to rounding. To keep signs, the taps themselves are the functions, where they
// are few enough.
std::vector<ReducedRing> reduce_rings(const Stencil& stencil, bool adjoint, bool keep_signs);

// What combining the weights for a ring costs, per function of it, as a number of points.
inline int64_t combining_points(int64_t basis_size) { return 3 * basis_size; }

}  // namespace discosphere::detail
