// Runs the network that train.py saved: serve MODEL.safetensors
#include <discosphere/discosphere.h>

#include <iostream>

namespace {

namespace ds = discosphere;

// The same names and options as in Python. Loading stops if one of them would change the results.
struct Smoother : torch::nn::Module {
  ds::Grid grid = ds::Grid::equiangular(32, 64);
  ds::DiscoConv encoder = register_module("encoder", conv(1, 8));
  ds::NeighborhoodAttention attention = register_module(
      "attention", ds::NeighborhoodAttention(ds::AttentionOptions(8, grid, grid).num_heads(2)));
  ds::DiscoConv decoder = register_module("decoder", conv(8, 1));

  ds::DiscoConv conv(int64_t in, int64_t out) const {
    return ds::DiscoConv(
        ds::DiscoConvOptions(in, out, grid, grid).basis(ds::FilterBasis::morlet(3, 3)).cutoff(0.3));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor features = encoder(x).tanh();
    return decoder(features + attention(features));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  Smoother model;
  ds::load(model, argc > 1 ? argv[1] : "model.safetensors");
  const c10::InferenceMode inference;
  const torch::Tensor ramp = torch::linspace(-1, 1, 32 * 64).view({1, 1, 32, 64});
  std::cout << "the output for a ramp has the norm " << model.forward(ramp).norm().item<float>() << '\n';
} catch (const std::exception& error) {
  std::cerr << "serve: " << error.what() << '\n';
  return 1;
}
