// Finds the one table that belongs to a set of options, building it if nobody has it.
#pragma once

#include <discosphere/basis/stencil.h>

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

// The spec of a part of a table. Where the whole has stored values, the part takes those.
std::string window_spec(std::string_view spec, RingWindow window);

// The whole table's forward footprint, without its values.
Footprint footprint_in(std::string_view spec);

// The table with these values on the options' footprint, where torch-harmonics computed them.
std::shared_ptr<const Stencil> taken_over_stencil(const StencilOptions& options,
                                                  std::span<const double> values);

// For a spec with a built-in basis.
StencilOptions stencil_options_in(std::string_view spec);

enum class TableSource : uint8_t { Options, UserFunction, TakenOver };

// What a spec says without its table being built.
struct StencilShape {
  GridSize in;
  GridSize out;
  int64_t basis_size;
  TableSource source;

  static constexpr size_t bytes() { return sizeof(StencilShape); }
};

StencilShape stencil_shape(std::string_view spec);

}  // namespace discosphere::detail
