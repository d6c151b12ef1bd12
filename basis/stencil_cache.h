// Finds the one table that belongs to a set of options, building it if nobody has it.
#pragma once

#include <discosphere/basis/stencil.h>

#include <memory>
#include <span>
#include <string_view>

namespace discosphere::detail {

std::shared_ptr<const Stencil> shared_stencil(const StencilOptions& options, const Executor& executor);

// A table of the user's own basis cannot be rebuilt from its spec, and is made from `stored_values`.
std::shared_ptr<const Stencil> shared_stencil(std::string_view spec, std::span<const double> stored_values,
                                              const Executor& executor);

// What a spec says about tensor shapes. Builds no table.
struct StencilShape {
  GridSize in;
  GridSize out;
  int64_t basis_size;

  static constexpr size_t bytes() { return sizeof(StencilShape); }
};

StencilShape stencil_shape(std::string_view spec);

}  // namespace discosphere::detail
