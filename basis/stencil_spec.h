// Writes and reads the specs of convolution tables.
#pragma once

#include <discosphere/basis/stencil.h>

#include <string_view>

namespace discosphere::detail {

// `identity` stands in for values that the options do not give, and is empty otherwise.
std::string stencil_spec(const StencilOptions& options, std::string_view identity, bool taken_over = false);
std::string identity_in(std::string_view spec);

// The spec of a part of a table. Where the whole has stored values, the part takes those.
std::string window_spec(std::string_view spec, RingWindow window);
// The reverse: the whole table's spec and the window, if there is one.
std::optional<std::pair<std::string, RingWindow>> window_in(std::string_view spec);

// The whole table's forward footprint, without its values.
Footprint footprint_in(std::string_view spec);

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
