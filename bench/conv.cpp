// DISCO layers beside LibTorch's planar 3×3 convolution, which does the same channel mixing for K = 9 and
// no stencil work.
#include "../tests/support/layer_args.h"
#include "fields.h"
#include "timing.h"

#include <discosphere/support/scratch.h>

#include <torch/csrc/autograd/autograd.h>

namespace bench {
namespace {

namespace ds = discosphere;

template <class Layer>
void time_layer(benchmark::State& state, const ds::DiscoConvOptions& options, int64_t batch) {
  Layer layer(options);
  std::ostringstream printed;
  printed << layer;
  state.SetLabel(printed.str().substr(printed.str().find("plan: ")));
  const at::Tensor input = field(batch, options.in_channels(), options.in_grid()).requires_grad_();
  const at::Tensor grad = field(batch, options.out_channels(), options.out_grid());
  std::vector<at::Tensor> leaves = layer->parameters();
  leaves.push_back(input);

  const int64_t down = std::max<int64_t>(options.in_grid().nlon() / options.out_grid().nlon(), 1);
  const int64_t up = std::max<int64_t>(options.out_grid().nlon() / options.in_grid().nlon(), 1);
  const at::Tensor planar_weight = torch::randn({options.out_channels(), layer->weight.size(1), 3, 3})
                                       .contiguous(at::MemoryFormat::ChannelsLast);
  const auto planar = [&] {
    const at::NoGradGuard no_grad;
    at::convolution(input, planar_weight, layer->bias, {down * up, down * up}, {1, 1}, {1, 1},
                    /*transposed=*/up > 1, {up - 1, up - 1}, options.groups());
  };

  ds::detail::take_scratch_peak();
  Stopwatch watch;
  watch.run(state, [&] {
    at::Tensor output;
    watch.time("planar", planar);
    watch.time("forward", [&] { output = layer(input); });
    watch.time("backward", [&] { torch::autograd::grad({output}, leaves, {grad}); });
  });
  state.counters["forward/planar"] = watch.median("forward") / watch.median("planar");
  state.counters["backward/forward"] = watch.median("backward") / watch.median("forward");
  state.counters["step/planar"] =
      (watch.median("forward") + watch.median("backward")) / watch.median("planar");
  state.counters["scratch_MiB"] = static_cast<double>(ds::detail::take_scratch_peak()) / (1 << 20);
}

}  // namespace

void add_conv(const nlohmann::json& workload) {
  for (const auto algorithm : {ds::Algorithm::Auto, ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
    add(workload["name"].get<std::string>() + '/' + std::string(name_of(algorithm)),
        [=](benchmark::State& state) {
          const bool transposed = workload["layer"] == "DiscreteContinuousConvTransposeS2";
          const auto run = transposed ? time_layer<ds::DiscoConvTranspose> : time_layer<ds::DiscoConv>;
          run(state, support::conv_options(workload["args"]).algorithm(algorithm), workload["batch"]);
        });
  }
}

}  // namespace bench
