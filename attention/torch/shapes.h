// The shapes and types of the tensors that attention makes from its fields.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/bridge/tensors.h>

#include <vector>

namespace discosphere::detail {

inline std::vector<c10::SymInt> shape_with_channels(const at::Tensor& field, const c10::SymInt& channels) {
  return {field.sym_size(0), channels, field.sym_size(2), field.sym_size(3)};
}

// Channels last, whatever the field's own layout.
inline at::Tensor empty_field_like(const at::Tensor& field) {
  return empty_field(field.sym_sizes(), field.options());
}

inline at::TensorOptions sum_options(const at::Tensor& tensor) {
  return tensor.options().dtype(sum_type(tensor.scalar_type()));
}

inline constexpr int64_t kPointAxis = 2;  // of (batch, heads, points, width)

// (batch, heads · width, lat, lon) as (batch, heads, points, width), and back. Views of channels-last memory.
inline at::Tensor split_heads(const at::Tensor& field, int64_t heads) {
  return field.flatten(2).unflatten(1, {heads, -1}).mT();
}

inline at::Tensor join_heads(const at::Tensor& rows, const Grid& grid) {
  const auto [nlat, nlon] = size_of(grid);
  return rows.transpose(1, 2).flatten(2).unflatten(1, {nlat, nlon}).permute({0, 3, 1, 2});
}

}  // namespace discosphere::detail
