// Builds train.py's network again from C++ modules, and runs it with the weights that were saved.
#include <discosphere/discosphere.h>

#include <cmath>
#include <iostream>

#include "tensor_file.h"

namespace {

namespace ds = discosphere;

void slopes(double u, double phi, std::span<double> values) {
  values[0] = 1 - u;
  values[1] = u * std::cos(phi);
  values[2] = u * std::sin(phi);
}

// The same names and options as in Python. Loading stops if one of them would change the results.
struct Smoother : torch::nn::Module {
  ds::Grid fine = ds::Grid::equiangular(32, 64);
  ds::DiscoConv encoder =
      register_module("encoder", ds::DiscoConv(conv_options(2, 8, ds::FilterBasis::morlet(3, 3))));
  ds::AvgPool2d pool = register_module("pool", ds::AvgPool2d(4));
  ds::Grid coarse = pool->pooled_grid(fine);
  ds::AttentionOptions attention_options = ds::AttentionOptions(8, coarse, coarse).num_heads(2);
  ds::NeighborhoodAttention near = register_module("near", ds::NeighborhoodAttention(attention_options));
  ds::Attention far = register_module("far", ds::Attention(attention_options));
  ds::Resample refine = register_module("refine", ds::Resample(coarse, fine));
  ds::DiscoConvTranspose decoder = register_module(
      "decoder", ds::DiscoConvTranspose(conv_options(8, 2, ds::FilterBasis::custom(3, slopes))));

  ds::DiscoConvOptions conv_options(int64_t in, int64_t out, const ds::FilterBasis& basis) const {
    return ds::DiscoConvOptions(in, out, fine, fine).basis(basis).cutoff(0.3);
  }

  torch::Tensor forward(const torch::Tensor& x) {
    const torch::Tensor features = encoder(x).tanh();
    const torch::Tensor pooled = pool(features);
    return decoder(features + refine(near(pooled) + far(pooled)));
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("expected the arguments MODEL.safetensors INPUT.pt OUTPUT.pt");
  Smoother model;
  ds::load(model, argv[1]);
  const c10::InferenceMode inference;
  write_output(model.forward(read_input(argv[2])), argv[3]);
} catch (const c10::Error& error) {
  std::cerr << "serve_modules: " << error.what_without_backtrace() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << "serve_modules: " << error.what() << '\n';
  return 1;
}
