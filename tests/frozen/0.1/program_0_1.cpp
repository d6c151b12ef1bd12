// A user's program for release 0.1. It includes every header, and leaves most options to their defaults.
#include <discosphere/attention/attention.h>
#include <discosphere/basis/convention.h>
#include <discosphere/basis/filter_basis.h>
#include <discosphere/basis/grid.h>
#include <discosphere/checkpoint/checkpoint.h>
#include <discosphere/disco/algorithm.h>
#include <discosphere/disco/conv.h>
#include <discosphere/discosphere.h>
#include <discosphere/distributed/distributed.h>
#include <discosphere/distributed/mesh.h>
#include <discosphere/resample/pool_grid.h>
#include <discosphere/resample/resample.h>
#include <discosphere/resample/resample_mode.h>
#include <discosphere/runtime/layer_description.h>
#include <discosphere/runtime/saved_layer.h>

#include "../program_main.h"

#include <torch/nn/modules/container/sequential.h>

namespace {

namespace ds = discosphere;

void slopes(double u, double phi, std::span<double> values) {
  values[0] = 1 - u;
  values[1] = u * std::cos(phi);
}

struct Model : torch::nn::Module {
  ds::Grid fine = ds::Grid::equiangular(9, 16);
  ds::Grid coarse = ds::Grid::named("legendre-gauss", 5, 8);
  ds::Grid cells = ds::Grid::from_rings({0.4, 1.2, 1.9, 2.7}, {0.3, 0.7, 0.7, 0.3}, 8, 0.1);
  ds::DiscoConv conv = register_module("conv", ds::DiscoConv(ds::DiscoConvOptions(4, 6, fine, coarse)));
  ds::DiscoConvTranspose transposed = register_module(
      "transposed", ds::DiscoConvTranspose(ds::DiscoConvTransposeOptions(6, 4, coarse, fine)
                                               .basis(ds::FilterBasis::zernike(2))
                                               .cutoff(0.9)
                                               .normalization(ds::Normalization::Mean)
                                               .zero_support(ds::ZeroSupport::Exclude)
                                               .convention(ds::Convention::TorchHarmonics_0_9_0)
                                               .groups(2)
                                               .bias(false)
                                               .algorithm(ds::algorithm_named("direct"))));
  ds::NeighborhoodAttention local =
      register_module("local", ds::NeighborhoodAttention(ds::AttentionOptions(4, fine, fine)));
  ds::AvgPool2d pool = register_module("pool", ds::AvgPool2d(ds::AvgPool2dOptions(2).stride(2).grid(cells)));
  torch::nn::Sequential chain = register_module(
      "chain",
      torch::nn::Sequential(
          ds::Attention(
              ds::AttentionOptions(4, fine, fine).num_heads(2).k_channels(6).qk_norm(true).learn_scale(true)),
          ds::DiscoConv(ds::DiscoConvOptions(4, 2, fine, fine)
                            .basis(ds::FilterBasis::custom(2, slopes, {0}))
                            .cutoff(0.6)),
          ds::Resample(fine, cells), ds::AvgPool1d(2)));

  std::vector<at::Tensor> results() {
    const at::Tensor x = waves({2, 4, 9, 16}).requires_grad_();
    const at::Tensor y = chain->forward(local(transposed(conv(x))));
    y.square().sum().backward();

    const ds::distributed::Mesh alone{nullptr, nullptr};
    ds::distributed::DiscoConv split(conv->options, alone);
    split->weight.detach().copy_(conv->weight);
    split(x.detach()).sum().backward();
    ds::distributed::sum_gradients(split->parameters(), alone);

    const auto copy = std::dynamic_pointer_cast<ds::DiscoConvTransposeImpl>(transposed->clone());
    TORCH_CHECK(ds::migrate(*copy, ds::convention_named("torch-harmonics-0.9.3")).empty());
    TORCH_CHECK(ds::name_of(ds::kDefaultConvention) == "torch-harmonics-0.9.3" &&
                coarse.name() == "legendre-gauss");
    const auto heads = ds::AttentionFuncOptions(fine, fine).num_heads(2);
    const std::vector<double> places{0.2, 0.7};
    return {y,
            x.grad(),
            local->v_weights.grad(),
            split->weight.grad(),
            copy->weight,
            local(x, x.flip(1), x.flip(2)),
            ds::disco_conv(x, conv->weight, {}, conv->options),
            ds::disco_conv_transpose(conv(x), transposed->weight, {}, transposed->options),
            ds::neighborhood_attention(x, x.flip(1), x, heads),
            ds::attention(x, x.flip(1), x, heads),
            ds::resample(x, ds::ResampleOptions(fine, coarse).mode(ds::ResampleMode::Bilinear)),
            ds::avg_pool1d(x, ds::AvgPool1dOptions(3)),
            ds::avg_pool2d(x, ds::AvgPool2dOptions({3, 2}).padding(1)),
            ds::avg_pool3d(x.unsqueeze(1), ds::AvgPool3dOptions(2).grid(std::nullopt)),
            at::tensor({conv->cutoff(), local->cutoff()}),
            at::tensor(conv(x).strides()).to(at::kDouble),
            at::tensor(pool->pooled_grid(cells).colatitudes()),
            at::tensor(ds::Grid::lobatto(5, 8).weights()),
            at::tensor(ds::FilterBasis::morlet(2, 2).evaluate(places, places)),
            at::tensor(ds::distributed::compute_split_shapes(7, 3)).to(at::kDouble)};
  }
};

}  // namespace

int main(int argc, char** argv) { return run_program<Model>(argc, argv); }
