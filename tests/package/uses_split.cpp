// The C++ example of docs/distributed.md, on a mesh of one.
#include <discosphere/distributed/distributed.h>

// Headers stay where any release has installed them.
#include <discosphere/runtime/fixed_options.h>
#include <discosphere/runtime/layer_description.h>
#include <discosphere/runtime/saved_layer.h>

namespace ds = discosphere;

at::Tensor train(const ds::distributed::Mesh& mesh, const at::Tensor& block) {
  const auto grid = ds::Grid::equiangular(181, 360);
  ds::distributed::DiscoConv conv(ds::DiscoConvOptions(16, 32, grid, grid), mesh);
  conv(block).square().sum().backward();
  ds::distributed::sum_gradients(conv->parameters(), mesh);
  return conv->weight.grad();
}

int main() {
  return train({nullptr, nullptr}, torch::randn({1, 16, 181, 360})).norm().item<float>() > 0 ? 0 : 1;
}
