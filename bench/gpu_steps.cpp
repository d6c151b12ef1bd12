#include "gpu_steps.h"

#include <discosphere/basis/footprint.h>

#include <torch/csrc/autograd/autograd.h>

#include <cstdio>

namespace gpu_bench {
namespace {

// Milliseconds per byte and per multiply-add.
struct Rates {
  double copy;
  double plain;
  double tf32;
  double half;
};

struct Workload {
  std::vector<Tensor> parameters;
  std::function<Tensor(const std::vector<Tensor>&)> forward;
  std::vector<Tensor> inputs;
  double mixing_products = 0;
  double plain_products = 0;
};

Rates measure_rates(c10::Device device, int64_t side) {
  const Tensor from = torch::randn({4 * side, side}, device);
  const Tensor to = torch::empty_like(from);
  const auto product = [&](at::ScalarType type, bool tf32) {
    at::globalContext().setAllowTF32CuBLAS(tf32);
    const Tensor matrix = from.slice(0, 0, side).to(type);
    return milliseconds([&] { matrix.mm(matrix); }) / std::pow(static_cast<double>(side), 3);
  };
  return {milliseconds([&] { to.copy_(from); }) / static_cast<double>(2 * from.nbytes()),
          product(at::kFloat, false), product(at::kFloat, true), product(at::kHalf, true)};
}

Workload make_workload(const Json& entry, const at::TensorOptions& options, at::MemoryFormat layout) {
  const Json& args = entry["args"];
  const ds::Grid in = support::grid_of(args, "in");
  const ds::Grid out = support::grid_of(args, "out");
  const int64_t batch = entry["batch"];
  const int64_t channels = args["in_channels"];
  const auto field = [&](const ds::Grid& grid) {
    return random_field(batch, channels, grid, options).contiguous(layout).requires_grad_();
  };
  Workload workload;
  workload.inputs = {field(in)};
  const auto adopt = [&](auto layer) {
    layer->to(options.device(), options.dtype().toScalarType());
    workload.parameters = layer->parameters();
    workload.forward = [layer](const std::vector<Tensor>& inputs) mutable {
      if constexpr (requires { layer->q_weights; }) {
        return layer(inputs.back(), inputs[0], inputs[0]);
      } else {
        return layer(inputs[0]);
      }
    };
  };

  const auto samples = static_cast<double>(batch);
  if (entry["layer"] == "ResampleS2") {
    adopt(ds::Resample(in, out));
    return workload;
  }
  if (entry["layer"] == "AvgPool2dS2") {
    adopt(ds::AvgPool2d(in.nlon() / out.nlon()));
    return workload;
  }
  if (entry["layer"] == "AttentionS2") {
    adopt(ds::Attention(support::attention_options(args).dropout(args.value("drop_rate", 0.0))));
    const auto width = static_cast<double>(channels);
    workload.mixing_products =
        samples * 2 * width * ((points(in) + points(out)) * width + points(in) * points(out));
    return workload;
  }
  if (entry["layer"] == "NeighborhoodAttentionS2") {
    adopt(ds::NeighborhoodAttention(support::attention_options(args)));
    if (points(in) != points(out)) workload.inputs.push_back(field(out));
    const ds::detail::Footprint footprint(in, out,
                                          ds::detail::kRadiusPerCutoff * args["theta_cutoff"].get<double>(),
                                          std::numeric_limits<int64_t>::max());
    const int64_t pairs = footprint.taps() * (out.nlon() / footprint.phases());
    workload.mixing_products =
        samples * 2 * (points(in) + points(out)) * static_cast<double>(channels * channels);
    workload.plain_products = samples * static_cast<double>(2 * pairs * channels);
    return workload;
  }
  if (entry["layer"] == "DiscreteContinuousConvS2") {
    adopt(ds::DiscoConv(support::conv_options(args)));
  } else {
    adopt(ds::DiscoConvTranspose(support::conv_options(args)));
  }
  workload.mixing_products =
      samples * std::min(points(in), points(out)) * static_cast<double>(workload.parameters[0].numel());
  return workload;
}

const char* switch_name(bool fused_kernels) { return fused_kernels ? "on" : "off"; }

// Prints a line, and returns the same figures.
Json measure(const Run& run, bool fused_kernels, c10::Device device, const Rates& rates) {
  at::globalContext().setAllowTF32CuBLAS(run.setting == "TF32");
  at::globalContext().setDeterministicAlgorithms(run.setting == "no atomics", /*warn_only=*/true);
  gpu::Choices choices;
  choices.fused_kernels = fused_kernels;
  if (run.setting == "scalar atomics") choices.sums = gpu::GradientSums::ScalarAtomics;
  gpu::set_choices(choices);
  const auto layout =
      run.setting == "channels first" ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast;
  const Workload workload = make_workload(run.entry, at::device(device).dtype(run.type), layout);
  const Tensor output = workload.forward(workload.inputs);
  const Tensor grad = torch::randn_like(output, layout);
  std::vector<Tensor> leaves = workload.parameters;
  size_t input_bytes = 0;
  for (const Tensor& input : workload.inputs) input_bytes += leaves.emplace_back(input).nbytes();

  const double float_rate = run.setting == "TF32" ? rates.tf32 : rates.plain;
  const double arithmetic = workload.mixing_products * (run.type == at::kFloat ? float_rate : rates.half) +
                            workload.plain_products * rates.plain;
  const auto floor_of = [&](size_t inputs, double passes) {
    return std::max(static_cast<double>(output.nbytes() + inputs * input_bytes) * rates.copy,
                    passes * arithmetic);
  };
  const double floor = floor_of(1, 1) + floor_of(workload.parameters.empty() ? 1 : 2, 2);
  const double forward = milliseconds([&] { workload.forward(workload.inputs); });
  const double backward =
      milliseconds([&] { torch::autograd::grad({output}, leaves, {grad}, /*retain_graph=*/true); });
  std::printf("%-22s %-9s %-15s %-6s %9.3f %9.3f %9.3f %8.1f\n", run.name().c_str(), run.type_name().c_str(),
              run.setting.c_str(), switch_name(fused_kernels), forward, backward, floor,
              (forward + backward) / floor);
  return {{"name", run.name()},     {"type", run.type_name()},
          {"setting", run.setting}, {"switch", switch_name(fused_kernels)},
          {"forward", forward},     {"backward", backward},
          {"floor", floor}};
}

std::vector<Run> runs_to_time(const std::vector<Json>& workloads) {
  std::vector<Run> runs = runs_in_each_precision(workloads);
  for (const Json& entry : workloads) {
    const at::ScalarType type = default_run(entry).type;
    runs.push_back({entry, "channels first", type});
    if (has_weights(entry) && entry["args"]["in_shape"] > entry["args"]["out_shape"]) {
      runs.push_back({entry, "scalar atomics", type});
      runs.push_back({entry, "no atomics", type});
    }
  }
  return runs;
}

}  // namespace

bool time_steps(const Job& job) {
  const std::vector<Run> runs = runs_to_time(job.workloads);
  // Filling each new tensor with NaN is a debugging aid of the deterministic mode, and no part of the gather.
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  std::optional<Rates> rates;
  const auto work = [&](size_t i) {
    if (!rates) {
      rates = measure_rates(job.device, job.matrix_side);
      std::printf(
          "Copy %.0f GB/s; matrix products in TFLOP/s: float32 %.1f, TF32 %.1f, 16 bits %.1f. Times in ms.\n",
          1e-6 / rates->copy, 2e-9 / rates->plain, 2e-9 / rates->tf32, 2e-9 / rates->half);
      std::printf("%-22s %-9s %-15s %-6s %9s %9s %9s %8s\n", "workload", "type", "setting", "switch",
                  "forward", "backward", "floor", "/ floor");
    }
    job.figures << measure(runs[i / 2], i % 2 == 1, job.device, *rates) << '\n' << std::flush;
  };
  return run_past_failures(job.device, 2 * runs.size(), work, [&](size_t i) {
    const Run& run = runs[i / 2];
    std::printf("FAILED: %s, %s, switch %s\n", run.name().c_str(), run.setting.c_str(),
                switch_name(i % 2 == 1));
    return i + 1;
  });
}

}  // namespace gpu_bench
