// A user's program for what release 0.2 adds. It includes each new header.
#include <discosphere/bridge/layer_description.h>
#include <discosphere/bridge/saved_layer.h>
#include <discosphere/discosphere.h>
#include <discosphere/fields/fill.h>
#include <discosphere/fields/winds.h>
#include <discosphere/harmonics/harmonic_norm.h>
#include <discosphere/harmonics/quadrature.h>
#include <discosphere/harmonics/sht.h>
#include <discosphere/harmonics/spectral_conv.h>
#include <discosphere/support/clear_cache.h>
#include <discosphere/support/fixed_options.h>

#include "../program_main.h"

#include <torch/nn/modules/container/sequential.h>

namespace {

namespace ds = discosphere;

struct Model : torch::nn::Module {
  ds::Grid file =
      ds::Grid::from_latlon({-90, -60, -30, 0, 30, 60, 90}, {-180, -135, -90, -45, 0, 45, 90, 135});
  ds::Grid nested = ds::Grid::healpix(2, ds::HealpixOrder::Nested);
  ds::Grid octahedral = ds::Grid::octahedral(2);
  ds::Grid reduced = ds::Grid::reduced_gaussian({5, 9, 12, 12, 9, 5});
  ds::Grid box = ds::Grid::from_latlon({60, 40, 20}, {-40, -10, 20, 50});
  ds::Grid points = ds::Grid::from_points({0.3, 0.8, 1.2, 2.0, 2.9}, {0.1, 1.0, 2.0, 4.0, 5.5});
  ds::Fill fill = register_module("fill", ds::Fill(file, 0.9));
  ds::DiscoConv conv = register_module(
      "conv",
      ds::DiscoConv(ds::DiscoConvOptions(4, 2, file, points).memory_format(at::MemoryFormat::Preserve)));
  ds::NeighborhoodAttention local =
      register_module("local", ds::NeighborhoodAttention(ds::AttentionOptions(4, file, file).cutoff(0.9)));
  torch::nn::Sequential chain = register_module(
      "chain", torch::nn::Sequential(
                   ds::RealSHT(ds::SHTOptions(file).norm(ds::HarmonicNorm::Schmidt)),
                   ds::InverseRealSHT(ds::SHTOptions(reduced).lmax(4)),
                   ds::SpectralConv(ds::SpectralConvOptions(4, 2, reduced, octahedral).groups(2).bias(true)),
                   ds::Resample(ds::ResampleOptions(octahedral, nested).mode(ds::ResampleMode::Conservative)),
                   ds::AvgPool2d(ds::AvgPool2dOptions(2).grid(nested))));

  std::vector<at::Tensor> results() {
    ds::clear_cache();
    const at::Tensor mask = waves(file.shape()) > -0.6;
    const at::Tensor x = waves({2, 4, 7, 8}).masked_fill(~mask, NAN).requires_grad_();
    const at::Tensor filled = fill(x, mask);
    const at::Tensor y = chain->forward(filled);
    y.square().sum().backward();

    const at::Tensor winds = filled.slice(1, 0, 2);
    const auto [first, second, third] = ds::to_cartesian(winds.select(1, 0), winds.select(1, 1), file);
    const auto [u, v] = ds::from_cartesian(third, second, first, file);
    return {y,
            x.grad(),
            first,
            u,
            v,
            conv(x, mask),
            local->forward(x, {}, {}, mask),
            ds::masked_resample(x, mask, ds::ResampleOptions(file, box)),
            ds::fill(x, mask, ds::FillOptions(file, 1.2)),
            ds::inverse_real_vector_sht(ds::real_vector_sht(winds, file), ds::SHTOptions(nested).lmax(4)),
            ds::quadrature(filled, ds::QuadratureOptions(file).normalize(true)),
            at::tensor({conv->cutoff(), octahedral.node_spacing()}),
            at::tensor(box.areas())};
  }
};

}  // namespace

int main(int argc, char** argv) { return run_program<Model>(argc, argv); }
