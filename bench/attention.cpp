// Whole neighbourhood attention layers, projections included.
#include "../tests/support/layer_args.h"
#include "fields.h"
#include "timing.h"

#include <discosphere/attention/plan.h>

#include <torch/csrc/autograd/autograd.h>

namespace bench {
namespace {

namespace ds = discosphere;

// Only what the definition needs: masked lanes and recomputed scores do not count.
double forward_flops(const ds::NeighborhoodAttention& layer, int64_t batch) {
  const ds::AttentionOptions& options = layer->options;
  const auto plan = ds::detail::attention_plan(
      {options.in_grid(), options.out_grid(), layer->cutoff(), options.convention()});
  const ds::detail::Footprint& footprint = *plan->footprint;
  const int64_t products =
      footprint.target().points() * (layer->q_weights.numel() + layer->proj_weights.numel()) +
      footprint.source().points() * (layer->k_weights.numel() + layer->v_weights.numel()) +
      footprint.pairs() * (layer->k_weights.size(0) + layer->v_weights.size(0));
  return static_cast<double>(2 * batch * products);
}

}  // namespace

void add_attention(const nlohmann::json& workload) {
  add(workload["name"], [workload](benchmark::State& state) {
    const ds::AttentionOptions options = support::attention_options(workload["args"]);
    const int64_t batch = workload["batch"];
    ds::NeighborhoodAttention layer(options);
    std::vector<at::Tensor> leaves = layer->parameters();
    const at::Tensor query =
        leaves.emplace_back(field(batch, options.in_channels(), options.out_grid()).requires_grad_());
    const at::Tensor source =
        options.in_grid() == options.out_grid()
            ? query
            : leaves.emplace_back(field(batch, options.in_channels(), options.in_grid()).requires_grad_());
    const at::Tensor grad = field(batch, layer->proj_weights.size(0), options.out_grid());

    Stopwatch watch;
    watch.run(state, [&] {
      at::Tensor output;
      watch.time("forward", [&] { output = layer(query, source, source); });
      watch.time("backward", [&] { torch::autograd::grad({output}, leaves, {grad}); });
    });
    const double flops = forward_flops(layer, batch);
    state.counters["backward/forward"] = watch.median("backward") / watch.median("forward");
    state.counters["forward_GFLOP/s"] = flops / watch.median("forward") / 1e6;
    state.counters["backward_GFLOP/s"] = 2 * flops / watch.median("backward") / 1e6;
  });
}

}  // namespace bench
