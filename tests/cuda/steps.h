// Small training steps that between them launch every kind of kernel, for tests of how they are launched.
#pragma once

#include "fields.h"

#include <discosphere/attention/torch/project.h>

namespace support {

struct Step {
  std::string name;
  Function function;
  Tensors inputs;
  Tensor grad;
  bool upsamples_gradient;

  // The output and the gradients.
  Tensors run() const { return with_gradients(function, inputs, grad); }
};

// If the fused kernels are chosen, the rings suit our FFT, and this allows TF32 for tiled attention.
inline std::vector<Step> training_steps() {
  const bool fused = gpu::current_choices().fused_kernels;
  if (fused) allow_tf32(true);
  const Grid fine = Grid::from_rings({0, 1.5, 3}, {}, fused ? 120 : 140);
  const Grid coarse = Grid::from_rings({0, 1.6, 3.1}, {}, fused ? 6 : 7);
  const auto field = [](int64_t channels, const Grid& grid) {
    return placed(random_field(1, channels, grid, at::kFloat));
  };
  const auto random = [](at::IntArrayRef shape) { return torch::randn(shape).to(gpu_device()); };
  const auto conv = [&](ds::Algorithm algorithm, int64_t groups) {
    const auto options = ds::DiscoConvOptions(8, 4, fine, coarse)
                             .basis(ds::FilterBasis::zernike(2))
                             .cutoff(0.8)
                             .groups(groups)
                             .algorithm(algorithm);
    return Step{c10::str(name_of(algorithm), " convolution in ", groups, " groups"),
                [=](const Tensors& t) { return ds::disco_conv(t[0], t[1], t[2], options); },
                {field(8, fine), random({4, 8 / groups, 3}), random({4})},
                field(4, coarse),
                algorithm == ds::Algorithm::Direct};
  };
  const auto attention = ds::AttentionFuncOptions(fine, coarse);
  const Tensors qkv{field(32, coarse), field(32, fine), field(32, fine)};
  const Grid many = Grid::healpix(5);
  const Grid few = Grid::healpix(2, ds::HealpixOrder::Nested);
  const auto flat_field = [&](int64_t channels, const Grid& grid) {
    return placed(random_field(1, channels, grid, at::kFloat).unsqueeze(2)).squeeze(2);
  };
  return {{"convolution on flat grids",
           [options = ds::DiscoConvOptions(8, 4, many, few).basis(ds::FilterBasis::zernike(2)).cutoff(0.8)](
               const Tensors& t) { return ds::disco_conv(t[0], t[1], t[2], options); },
           {flat_field(8, many), random({4, 8, 3}), random({4})},
           flat_field(4, few),
           true},
          {"neighbourhood attention on flat grids",
           [options = ds::AttentionFuncOptions(many, few).cutoff(0.8)](const Tensors& t) {
             return ds::neighborhood_attention(t[0], t[1], t[2], options);
           },
           {flat_field(32, few), flat_field(32, many), flat_field(32, many)},
           flat_field(32, few),
           true},
          conv(ds::Algorithm::Direct, 1),
          conv(ds::Algorithm::Direct, 4),
          conv(ds::Algorithm::Spectral, 1),
          conv(ds::Algorithm::Spectral, 4),
          {"neighbourhood attention",
           [options = ds::AttentionFuncOptions(attention).cutoff(0.8)](const Tensors& t) {
             return ds::neighborhood_attention(t[0], t[1], t[2], options);
           },
           qkv, field(32, coarse), true},
          {"global attention", [=](const Tensors& t) { return ds::attention(t[0], t[1], t[2], attention); },
           qkv, field(32, coarse), false},
          {"a projection, pooled",
           [](const Tensors& t) {
             return ds::avg_pool1d(ds::detail::project_operator(t[0], t[1], t[2], {4})[0],
                                   ds::AvgPool1dOptions(20));
           },
           {field(8, fine), random({4, 8}), random({4})},
           field(4, coarse),
           false},
          {"resampling",
           [=](const Tensors& t) { return ds::resample(t[0], ds::ResampleOptions(fine, coarse)); },
           {field(3, fine)},
           field(3, coarse),
           false}};
}

// Up to the order of atomic sums.
inline bool agree(const Tensors& actual, const Tensors& expected) {
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!near(actual[i].cpu(), expected[i].cpu(), tolerance_of(at::kFloat))) return false;
  }
  return true;
}

}  // namespace support
