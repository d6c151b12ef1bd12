// Operators take fields with two axes of points, and layers with those of their grid, which may have one.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/bridge/tensors.h>

namespace discosphere::detail {

// A view. It checks the shape of a field on a grid of one dimension; operators check the others.
at::Tensor with_two_axes(const at::Tensor& field, const char* name, const Grid& grid);

at::Tensor with_grid_axes(const at::Tensor& field, const Grid& grid);

// For a stack of fields with any leading axes, or none.
void check_ends_in_grid(const at::Tensor& stack, const char* name, const Grid& grid);

}  // namespace discosphere::detail
