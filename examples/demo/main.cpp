// Trains a small spherical network to restore a coarsened global field, and compares it with bilinear
// interpolation on fields that it has not seen.
#include "data.h"
#include "picture.h"

#include <discosphere/discosphere.h>

#include <torch/optim/adam.h>

#include <iostream>

namespace {

namespace ds = discosphere;
using torch::Tensor;

constexpr int64_t kWidth = 16;
constexpr int64_t kBatch = 4;

ds::DiscoConv conv(int64_t in, int64_t out, const ds::Grid& from, const ds::Grid& to, double cutoff) {
  return ds::DiscoConv(ds::DiscoConvOptions(in, out, from, to)
                           .basis(ds::FilterBasis::morlet(3, 3))
                           .cutoff(cutoff)
                           .normalization(ds::Normalization::Support));
}

// Bilinear interpolation plus a learned correction.
struct Restorer : torch::nn::Module {
  explicit Restorer(const ds::Grid& fine) {
    int64_t stride = 4;
    while (fine.nlon() % stride != 0) --stride;
    coarsen = register_module("coarsen", ds::AvgPool2d(ds::AvgPool2dOptions({4, stride}).grid(fine)));
    const ds::Grid coarse = coarsen->pooled_grid(fine);
    const double cell = 3.2 / static_cast<double>(coarse.nlat());  // about one coarse ring spacing

    bilinear = register_module("bilinear", ds::Resample(coarse, fine));
    encoder = register_module("encoder", conv(1, kWidth, coarse, coarse, 2 * cell));
    attention = register_module(
        "attention", ds::NeighborhoodAttention(
                         ds::AttentionOptions(kWidth, coarse, coarse).num_heads(2).cutoff(1.5 * cell)));
    decoder = register_module("decoder", conv(kWidth, 1, fine, fine, 0.8 * cell));
    decoder->weight.detach().zero_();  // training starts from plain interpolation
  }

  // The network sees what interpolation smooths away, at unit size.
  Tensor forward(const Tensor& coarse) {
    const Tensor smooth = bilinear(coarse);
    const Tensor lost = coarse - coarsen(smooth);
    const Tensor size = lost.square().mean({1, 2, 3}, /*keepdim=*/true).sqrt() + 1e-12;
    Tensor features = torch::gelu(encoder(lost / size) * 4);
    features = features + attention(features);
    return smooth + size * decoder(bilinear(features));
  }

  ds::AvgPool2d coarsen{nullptr};
  ds::Resample bilinear{nullptr};
  ds::DiscoConv encoder{nullptr};
  ds::NeighborhoodAttention attention{nullptr};
  ds::DiscoConv decoder{nullptr};
};

// Root mean square over the sphere: rings near the poles cover less area, and count less.
Tensor area_rms(const Tensor& error, const ds::Grid& grid) {
  const Tensor weights = torch::tensor(grid.weights(), error.options()).unsqueeze(1);
  return (error.square() * weights / weights.mean()).mean().sqrt();
}

void train(Restorer& net, const Fields& fields, int64_t steps) {
  torch::optim::Adam optimizer(net.parameters());
  for (int64_t step = 1; step <= steps; ++step) {
    const double remaining = 1 - static_cast<double>(step - 1) / static_cast<double>(steps);
    optimizer.param_groups()[0].options().set_lr(0.03 * remaining);
    // A field turned about the polar axis is as good a field.
    const Tensor chosen =
        torch::randint(fields.training.size(0), {kBatch}, at::kLong).to(fields.training.device());
    const Tensor truth = fields.training.index_select(0, chosen).roll(step, 3);
    const Tensor loss = area_rms(net.forward(net.coarsen(truth)) - truth, fields.grid);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    if (step == 1 || step * 10 / steps > (step - 1) * 10 / steps) {
      std::cout << "step " << step << '/' << steps << "  error " << loss.item<double>() * fields.unit << '\n'
                << std::flush;
    }
  }
}

Panel panel(const std::string& title, const Tensor& map) {
  const Tensor dense = map.contiguous();
  const auto* values = dense.const_data_ptr<double>();
  return {title, dense.size(0), dense.size(1), {values, values + dense.numel()}};
}

// Each map has the shape (lat, lon), and is in float64 on the CPU.
void draw(const std::string& path, const Tensor& coarse, const Tensor& truth, const Tensor& smooth,
          const Tensor& restored) {
  const auto low = truth.min().item<double>();
  const auto high = truth.max().item<double>();
  const Tensor errors = torch::stack({smooth, restored}) - truth;
  const auto worst = errors.abs().max().item<double>();
  const std::vector given = {panel("Coarse input", coarse), panel("Truth", truth)};
  const std::vector results = {panel("Bilinear interpolation", smooth), panel("Network", restored)};
  const std::vector misses = {panel("Bilinear minus truth", errors[0]),
                              panel("Network minus truth", errors[1])};
  write_picture(
      path, {{given, "Value", low, high}, {results, "Value", low, high}, {misses, "Error", -worst, worst}});
}

void report(Restorer& net, const Fields& fields, const std::string& path) {
  const torch::NoGradGuard no_grad;
  const Tensor truth = fields.held_out.slice(0, 0, 32);
  const Tensor coarse = net.coarsen(truth);
  const Tensor restored = net.forward(coarse);
  const Tensor smooth = net.bilinear(coarse);
  std::cout << "Area-weighted RMS error on " << truth.size(0) << " held-out fields:\n"
            << "  bilinear  " << area_rms(smooth - truth, fields.grid).item<double>() * fields.unit << '\n'
            << "  network   " << area_rms(restored - truth, fields.grid).item<double>() * fields.unit << '\n';

  const auto first_map = [&](const Tensor& batch) {
    return batch[0][0].to(at::kCPU, at::kDouble) * fields.unit + fields.mean;
  };
  draw(path, first_map(coarse), first_map(truth), first_map(smooth), first_map(restored));
  std::cout << "Wrote " << path << ", a picture of the first held-out field.\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::optional<Arguments> arguments = parse_arguments(argc, argv);
  if (!arguments) return 0;
  torch::manual_seed(0);
  const Fields fields = load_fields(*arguments);
  Restorer net(fields.grid);
  net.to(arguments->device);
  const int64_t points = fields.grid.nlat() * fields.grid.nlon();
  std::cout << "Training on " << fields.training.size(0) << " fields on " << fields.grid << ", on "
            << arguments->device << '\n';
  train(net, fields, arguments->steps.value_or(std::clamp<int64_t>(12'000'000 / points, 10, 600)));
  report(net, fields, arguments->output);
} catch (const std::exception& error) {
  std::cerr << "demo: " << error.what() << '\n';
  return 1;
}
