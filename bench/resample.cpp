// Pooling and resampling beside a clone of the larger of their two tensors, which is their floor.
#include "fields.h"
#include "timing.h"

#include <discosphere/resample/resample.h>

#include <torch/csrc/autograd/autograd.h>

namespace bench {
namespace {

namespace ds = discosphere;

constexpr int64_t kChannels = 45;

template <class Layer>
void add_layer(const std::string& name, const Layer& prototype, const ds::Grid& grid, int64_t levels = 0) {
  add(name, [=](benchmark::State& state) {
    Layer layer = prototype;
    at::Tensor input = field(std::max<int64_t>(levels, 1), kChannels, grid);
    if (levels > 0) input = input.transpose(0, 1).unsqueeze(0);
    input.requires_grad_();
    const at::Tensor grad = torch::randn_like(layer(input));
    const at::Tensor larger = (grad.numel() > input.numel() ? grad : input).detach();

    Stopwatch watch;
    watch.run(state, [&] {
      at::Tensor output;
      at::Tensor copy;
      std::vector<at::Tensor> grads;
      watch.time("clone", [&] { copy = larger.clone(); });
      watch.time("forward", [&] { output = layer(input); });
      watch.time("backward", [&] { grads = torch::autograd::grad({output}, {input}, {grad}); });
    });
    state.counters["forward/clone"] = watch.median("forward") / watch.median("clone");
    state.counters["backward/clone"] = watch.median("backward") / watch.median("clone");
  });
}

}  // namespace

void add_resampling() {
  const auto fine = ds::Grid::equiangular(721, 1440);
  const auto coarse = ds::Grid::legendre_gauss(360, 720);
  const auto angles = ds::ResampleMode::BilinearSpherical;
  add_layer("pool-1d", ds::AvgPool1d(2), fine);
  add_layer("pool-2d", ds::AvgPool2d(2), fine);
  add_layer("pool-2d-overlap", ds::AvgPool2d(ds::AvgPool2dOptions(3).stride(1).padding(1)), fine);
  add_layer("pool-3d", ds::AvgPool3d(2), fine, 4);
  add_layer("resample-down", ds::Resample(fine, coarse), fine);
  add_layer("resample-up", ds::Resample(coarse, fine), coarse);
  add_layer("resample-regrid", ds::Resample(ds::Grid::legendre_gauss(720, 1440), fine),
            ds::Grid::legendre_gauss(720, 1440));
  add_layer("resample-angles-down", ds::Resample(ds::ResampleOptions(fine, coarse).mode(angles)), fine);
  add_layer("resample-angles-up", ds::Resample(ds::ResampleOptions(coarse, fine).mode(angles)), coarse);
}

}  // namespace bench
