// Every transform is one real-linear map from a field to coefficients, or that map's transpose:
//
//   a_lm = d_l · Σ_rings P_lm(ring) · f_m(ring) · X_m(ring),
//
// where X_m is a ring's discrete Fourier transform, aliased for orders past its length. The degree factor d
// holds the norm. The mode factor f holds the ring's first longitude and the Condon–Shortley phase, and then
// either its points' area, or for an inverse transform the 2 by which an order counts for its negative too.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/plan.h>
#include <discosphere/harmonics/legendre.h>
#include <discosphere/harmonics/spec.h>

#include <any>
#include <complex>
#include <typeindex>

namespace discosphere::detail {

namespace gpu {
struct HarmonicTables;
}

class HarmonicPlan : public Plan {
 public:
  explicit HarmonicPlan(const HarmonicSpec& of_spec);

  int64_t degrees() const { return spec.truncation.lmax; }
  // Those that are not all zero. On a regular grid they end at the Nyquist mode, as in torch-harmonics.
  int64_t orders() const;

  // Made on first use. A transform and its inverse share the functions.
  const RingLayout& layout() const;
  const LegendreFunctions& legendre() const;

  double degree_factor(int64_t degree) const;
  // For the first `count` orders.
  std::vector<std::complex<double>> mode_factors(const RingLayout::Ring& ring, int64_t count) const;

  // The table that torch-harmonics' layer holds: [function][order][degree][ring, in a field's order].
  std::vector<double> dense_table() const;

  // Counts the pairs of a harmonic and a ring.
  int64_t pair_count() const override;

  const HarmonicSpec spec;
  // The CPU's FFTs, by their type, which differs between instruction sets, and their length.
  Memo<std::pair<std::type_index, int64_t>, std::any> ffts;
  Lazy<gpu::HarmonicTables> gpu_tables;

 private:
  // Of the mode factor, the part that is the same on all rings.
  double order_factor(int64_t order) const;

  Lazy<RingLayout> layout_;
  Lazy<std::shared_ptr<const LegendreFunctions>> legendre_;
};

}  // namespace discosphere::detail
