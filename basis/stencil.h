// The table Ψ of a DISCO convolution: K numbers for every tap of a footprint.
#pragma once

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/convention.h>
#include <discosphere/basis/filter_basis.h>
#include <discosphere/basis/footprint.h>
#include <discosphere/basis/grid.h>

#include <optional>
#include <vector>

namespace discosphere::detail {

// Everything that decides a table, with the defaults filled in.
struct StencilOptions {
  Grid in_grid;
  Grid out_grid;
  FilterBasis basis;
  double cutoff;
  Normalization normalization;
  ZeroSupport zero_support;
  Convention convention;
  bool transposed;  // filters are centred on the input points

  double radius() const { return kRadiusPerCutoff * cutoff; }
};

// Null for a custom basis.
BasisEvaluator evaluator_of(const StencilOptions& options);

// Fills in the convention's default cutoff and normalisation.
StencilOptions resolve_stencil_options(const Grid& in_grid, const Grid& out_grid, const FilterBasis& basis,
                                       std::optional<double> cutoff,
                                       std::optional<Normalization> normalization, ZeroSupport zero_support,
                                       Convention convention, bool transposed);

struct Stencil {
  Footprint forward;  // output points gather from input points
  Footprint adjoint;  // input points gather from output points
  int64_t basis_size;
  std::vector<double> values;  // [tap][k]

  const Footprint& footprint(bool of_adjoint) const { return of_adjoint ? adjoint : forward; }
  size_t bytes() const { return forward.bytes() + adjoint.bytes() + values.size() * sizeof(double); }
};

// Refuses one whose table would be too large.
Footprint table_footprint(const Grid& in_grid, const Grid& out_grid, double cutoff, int64_t basis_size);

// A table with no values yet.
Stencil empty_stencil(const Footprint& forward, int64_t basis_size);

// A table with its values.
Stencil build_stencil(const StencilOptions& options, const Executor& executor);

// The part of a table that lies in a window.
Stencil cut_stencil(const Stencil& whole, RingWindow window);

// The same values, for a built-in basis, without the whole table. `pooled` comes from pooled_magnitudes.
Stencil build_window(const StencilOptions& options, RingWindow window, std::span<const double> pooled,
                     const Executor& executor);

// What Normalization::Mean divides by, and nothing for the others. Samples every ring, and keeps none.
std::vector<double> pooled_magnitudes(const StencilOptions& options, const Executor& executor);

}  // namespace discosphere::detail
