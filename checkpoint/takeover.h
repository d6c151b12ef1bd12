// Tables that torch-harmonics computed, in our layout.
#pragma once

#include <discosphere/basis/stencil.h>

#include <span>

namespace discosphere::detail {

// One entry of Ψ at each index. A filter's centre is at longitude 0 of ring `rows[i]`, and `columns[i]` is
// ring · nlon + longitude on the other grid.
struct ForeignTable {
  std::span<const double> functions;
  std::span<const double> rows;
  std::span<const double> columns;
  std::span<const double> values;
};

// The entries on the taps of the options' footprint, or nothing if some lie outside it.
std::optional<std::vector<double>> values_on_taps(const StencilOptions& options, const ForeignTable& table);

// Whether the options give these values, up to their rounding to float32.
bool rebuilds(const StencilOptions& options, std::span<const double> values, const Executor& executor);

}  // namespace discosphere::detail
