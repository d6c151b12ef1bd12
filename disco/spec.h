// What decides a convolution's table, and its saved form.
#pragma once

#include <discosphere/basis/stencil.h>

#include <string_view>

namespace discosphere::detail {

struct ConvSpec {
  // Of a custom basis only the size counts here, and its function cannot be called.
  StencilOptions options;
  // Names the table's values where the options cannot rebuild them, and is empty otherwise.
  std::string digest{};
  bool taken_over = false;  // torch-harmonics computed those values
  // Split layers take these rings of the table. Where the whole has stored values, the part takes those.
  std::optional<RingWindow> window{};

  static ConvSpec of_stored_table(StencilOptions options, std::span<const double> values, bool taken_over);
  static ConvSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const ConvSpec& other) const;

  bool is_stored() const { return !digest.empty(); }
  ConvSpec within(std::optional<RingWindow> rings) const { return {options, digest, taken_over, rings}; }
  bool is_flat() const { return detail::is_flat(options.in_grid, options.out_grid); }
  GridSize in() const {
    return window ? GridSize{window->in.size(), options.in_grid.nlon()} : size_of(options.in_grid);
  }
  GridSize out() const {
    return window ? GridSize{window->out.size(), options.out_grid.nlon()} : size_of(options.out_grid);
  }
  // The whole table's, without its values.
  Footprint footprint() const {
    return table_footprint(options.in_grid, options.out_grid, options.cutoff, options.basis.size());
  }
};

// Any two custom bases of one size count as the same.
bool same_in_spec(const StencilOptions& first, const StencilOptions& second);

}  // namespace discosphere::detail
