// Finds the one table that belongs to a set of options, building it if nobody has it.
#pragma once

#include <discosphere/basis/stencil_spec.h>

#include <memory>
#include <span>
#include <string_view>

namespace discosphere::detail {

std::shared_ptr<const Stencil> shared_stencil(const StencilOptions& options, const Executor& executor);

// A table that its spec cannot rebuild is made from `stored_values`.
std::shared_ptr<const Stencil> shared_stencil(std::string_view spec, std::span<const double> stored_values,
                                              const Executor& executor);

// A table by its spec. Only one that the spec cannot rebuild has to come with it.
struct NamedStencil {
  std::string spec;
  std::shared_ptr<const Stencil> held;

  std::shared_ptr<const Stencil> find(const Executor& executor) const {
    return held ? held : shared_stencil(spec, {}, executor);
  }
};

// Builds nothing for a built-in basis.
NamedStencil name_stencil(const StencilOptions& options, const Executor& executor);

// The table with these values on the options' footprint, where torch-harmonics computed them.
std::shared_ptr<const Stencil> taken_over_stencil(const StencilOptions& options,
                                                  std::span<const double> values);

}  // namespace discosphere::detail
