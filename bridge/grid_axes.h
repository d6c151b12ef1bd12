// Operators take fields with two axes of points, and layers with those of their grid, which may have one.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/bridge/tensors.h>

namespace discosphere::detail {

// A view. It checks the shape of a field on a grid of one dimension; operators check the others.
at::Tensor with_two_axes(const at::Tensor& field, const char* name, const Grid& grid);

at::Tensor with_grid_axes(const at::Tensor& field, const Grid& grid);

// For a tensor of any type with any leading axes, or none. `advice` ends the message.
template <class... Text>
void check_last_axes(const at::Tensor& tensor, const char* name, at::IntArrayRef expected,
                     const Text&... advice) {
  const int64_t leading = tensor.dim() - std::ssize(expected);
  TORCH_CHECK(
      leading >= 0 && tensor.sym_sizes().slice(leading) == c10::fromIntArrayRefKnownNonNegative(expected),
      name, " has shape ", tensor.sym_sizes(), "; expected (..., ", c10::Join(", ", expected), ")",
      advice...);
}

// The same for a stack of real fields.
void check_ends_in_grid(const at::Tensor& stack, const char* name, const Grid& grid);

}  // namespace discosphere::detail
