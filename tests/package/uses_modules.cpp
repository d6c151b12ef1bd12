// The README's C++ example.
#include <discosphere/discosphere.h>

namespace ds = discosphere;

int main() {
  const auto fine = ds::Grid::equiangular(181, 360);
  const auto coarse = ds::Grid::legendre_gauss(90, 180);
  ds::DiscoConv conv(
      ds::DiscoConvOptions(16, 32, fine, coarse).basis(ds::FilterBasis::morlet(3, 3)).cutoff(0.05));
  const torch::Tensor y = conv(torch::randn({1, 16, 181, 360}));  // (1, 32, 90, 180)
  y.square().mean().backward();
  return conv->weight.grad().norm().item<float>() > 0 ? 0 : 1;
}
