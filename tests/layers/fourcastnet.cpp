// The network of bench/fourcastnet.py from our C++ modules. test_harmonic_models.py gives it what Python
// saved.
#include <discosphere/discosphere.h>

#include "../../examples/serve/tensor_file.h"

#include <torch/nn/modules/activation.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/conv.h>

#include <iostream>
#include <numbers>

namespace {

namespace ds = discosphere;
namespace nn = torch::nn;
using at::Tensor;
using ds::Grid;

constexpr int64_t kLevels = 13;
constexpr int64_t kPerLevel = 5;
constexpr int64_t kSurface = 7;
constexpr int64_t kAuxiliary = 12;
constexpr int64_t kLevelWidth = 45;
constexpr int64_t kSurfaceWidth = 56;
constexpr int64_t kAuxiliaryWidth = 36;
constexpr int64_t kStateWidth = kLevels * kLevelWidth + kSurfaceWidth;
constexpr int64_t kWidth = kStateWidth + kAuxiliaryWidth;
constexpr int64_t kLocalBlocks = 4;

ds::DiscoConv convolution(int64_t in, int64_t out, const Grid& source, const Grid& target, double rings,
                          int64_t groups) {
  return ds::DiscoConv(ds::DiscoConvOptions(in, out, source, target)
                           .basis(ds::FilterBasis::morlet(3, 3))
                           .normalization(ds::Normalization::Mean)
                           .groups(groups)
                           .bias(false)
                           .cutoff(rings * std::numbers::pi / static_cast<double>(source.nlat() - 1)));
}

struct GlobalConvolution : nn::Module {
  ds::RealSHT there;
  ds::InverseRealSHT back;
  Tensor weight;

  explicit GlobalConvolution(const Grid& grid)
      : there(register_module("there", ds::RealSHT(grid))),
        back(register_module("back", ds::InverseRealSHT(grid))),
        weight(
            register_parameter("weight", torch::zeros({kWidth, kWidth, there->lmax()}, at::kComplexFloat))) {}

  Tensor forward(const Tensor& x) { return back(torch::einsum("bilm,iol->bolm", {there(x), weight})); }
};

struct Block : nn::Module {
  nn::Sequential change;

  template <class Mixer>
  explicit Block(const Mixer& mixer)
      : change(register_module(
            "change",
            nn::Sequential(
                mixer, nn::Conv2d(kWidth, 2 * kWidth, 1), nn::GELU(), nn::Conv2d(2 * kWidth, kStateWidth, 1),
                nn::Conv2d(
                    nn::Conv2dOptions(kStateWidth, kStateWidth, 1).groups(kStateWidth).bias(false))))) {}

  Tensor forward(const Tensor& x) { return x.narrow(1, 0, kStateWidth) + change->forward(x); }
};

struct FourCastNet : nn::Module {
  Grid outer;
  Grid inner = Grid::legendre_gauss(outer.nlat() / 2, outer.nlon() / 2);
  nn::AnyModule encode_level = encoder("encode_level", kPerLevel, kLevelWidth);
  nn::AnyModule encode_surface = encoder("encode_surface", kSurface, kSurfaceWidth);
  nn::AnyModule encode_auxiliary = encoder("encode_auxiliary", kAuxiliary, kAuxiliaryWidth);
  nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
  nn::Sequential decode_level = decoder("decode_level", kLevelWidth, kPerLevel);
  nn::Sequential decode_surface = decoder("decode_surface", kSurfaceWidth, kSurface);

  explicit FourCastNet(Grid grid) : outer(std::move(grid)) {
    blocks->push_back(std::make_shared<Block>(std::make_shared<GlobalConvolution>(inner)));
    for (int64_t i = 0; i < kLocalBlocks; ++i)
      blocks->push_back(std::make_shared<Block>(convolution(kWidth, kWidth, inner, inner, 4, 1)));
  }

  nn::AnyModule encoder(const std::string& name, int64_t fields, int64_t width) {
    return nn::AnyModule(register_module(name, convolution(fields, width, outer, inner, 2, fields)));
  }

  nn::Sequential decoder(const std::string& name, int64_t width, int64_t fields) {
    return register_module(name, nn::Sequential(ds::Resample(inner, outer),
                                                convolution(width, fields, outer, outer, 2, fields)));
  }

  // All levels share a layer's weights, as samples of one batch.
  static Tensor as_samples(const Tensor& levels) { return levels.unflatten(1, {kLevels, -1}).flatten(0, 1); }
  static Tensor as_levels(const Tensor& samples) { return samples.unflatten(0, {-1, kLevels}).flatten(1, 2); }

  Tensor forward(const Tensor& x) {
    const auto inputs = x.split({kLevels * kPerLevel, kSurface, kAuxiliary}, 1);
    Tensor state = torch::cat(
        {as_levels(encode_level.forward(as_samples(inputs[0]))), encode_surface.forward(inputs[1])}, 1);
    const Tensor auxiliary = encode_auxiliary.forward(inputs[2]);
    for (const auto& block : *blocks) state = block->as<Block>()->forward(torch::cat({state, auxiliary}, 1));
    const auto outputs = state.split({kLevels * kLevelWidth, kSurfaceWidth}, 1);
    return torch::cat(
        {as_levels(decode_level->forward(as_samples(outputs[0]))), decode_surface->forward(outputs[1])}, 1);
  }
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("expected the arguments MODEL.safetensors INPUT.pt OUTPUT.pt");
  const Tensor input = read_input(argv[2]);
  FourCastNet model(Grid::equiangular(input.size(2), input.size(3)));
  ds::load(model, argv[1]);
  const c10::InferenceMode inference;
  write_output(model.forward(input), argv[3]);
} catch (const std::exception& error) {
  std::cerr << "fourcastnet: " << error.what() << '\n';
  return 1;
}
