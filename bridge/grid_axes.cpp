#include <discosphere/bridge/grid_axes.h>

namespace discosphere::detail {

// Python's GridLayer has the same two, in a form that torch.compile can trace.
at::Tensor with_two_axes(const at::Tensor& field, const char* name, const Grid& grid) {
  if (grid.shape().size() == 2) return field;
  check_floating(field, name);
  TORCH_CHECK(field.dim() == 3 && field.sym_size(2) == grid.npoints(), name, " has shape ", field.sym_sizes(),
              "; expected (batch, channels, ", grid.npoints(), ") on ", grid,
              field.dim() == 3 && field.sym_size(1) == grid.npoints()
                  ? ". For (batch, points, channels), pass its transpose mT, which costs no copy"
                  : "");
  return field.unsqueeze(2);
}

at::Tensor with_grid_axes(const at::Tensor& field, const Grid& grid) {
  return grid.shape().size() == 2 ? field : field.squeeze(2);
}

void check_ends_in_grid(const at::Tensor& stack, const char* name, const Grid& grid) {
  check_floating(stack, name);
  check_last_axes(stack, name, grid.shape());
}

}  // namespace discosphere::detail
