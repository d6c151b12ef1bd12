// Times each workload on a GPU with TF32 on, beside two floors and the aim.
//
// The memory floor is the time to read and write the fields once, at the rate of a copy. The arithmetic floor
// is the time of the channel mixing at the rate of a large matrix product, plus, for attention, that of the
// scores and sums without tensor cores. It has no stencil work, which depends on the algorithm.
#include "../tests/support/layer_args.h"

#include <discosphere/basis/footprint.h>
#include <discosphere/runtime/cuda/call.h>

#include <torch/csrc/autograd/autograd.h>
#include <torch/cuda.h>

#include <chrono>
#include <cstdio>
#include <fstream>

namespace {

namespace ds = discosphere;
using at::Tensor;
using support::Json;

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
  bool has_atomics = false;
};

// The median of several batches of calls, each long enough to drown the wait at its end.
double milliseconds(const std::function<void()>& work) {
  const auto batch = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) work();
    if (torch::cuda::is_available()) torch::cuda::synchronize();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() /
           calls;
  };
  batch(2);
  const int calls = std::clamp(static_cast<int>(20 / batch(1)), 1, 200);
  std::array<double, 5> laps{};
  for (double& lap : laps) lap = batch(calls);
  std::ranges::sort(laps);
  return laps[laps.size() / 2];
}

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

double points(const ds::Grid& grid) { return static_cast<double>(grid.nlat() * grid.nlon()); }

Workload make_workload(const Json& entry, const at::TensorOptions& options) {
  const Json& args = entry["args"];
  const ds::Grid in = support::grid_of(args, "in");
  const ds::Grid out = support::grid_of(args, "out");
  const int64_t batch = entry["batch"];
  const int64_t channels = args["in_channels"];
  const auto field = [&](const ds::Grid& grid) {
    return torch::randn({batch, grid.nlat(), grid.nlon(), channels}, options)
        .permute({0, 3, 1, 2})
        .requires_grad_();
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
  workload.has_atomics = points(in) > points(out);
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

void report(const Json& entry, const Json& peer, c10::Device device, const Rates& rates) {
  const bool half = entry.value("type", "float32") == "float16";
  const Workload workload = make_workload(entry, at::device(device).dtype(half ? at::kHalf : at::kFloat));
  const Tensor output = workload.forward(workload.inputs);
  const Tensor grad = torch::randn_like(output);
  std::vector<Tensor> leaves = workload.parameters;
  size_t input_bytes = 0;
  for (const Tensor& input : workload.inputs) input_bytes += leaves.emplace_back(input).nbytes();

  const double arithmetic =
      workload.mixing_products * (half ? rates.half : rates.tf32) + workload.plain_products * rates.plain;
  const auto print = [&](const char* pass, bool backward, const std::function<void()>& work) {
    const double time = milliseconds(work);
    const size_t bytes = output.nbytes() + (backward && !workload.parameters.empty() ? 2 : 1) * input_bytes;
    std::printf("%-22s %-17s %9.3f %9.3f %10.3f", entry["name"].get<std::string>().c_str(), pass, time,
                static_cast<double>(bytes) * rates.copy, (backward ? 2 : 1) * arithmetic);
    if (!peer.is_null()) {
      const double theirs = peer[backward ? "backward" : "forward"];
      std::printf(" %15.2f %7.1fx %4.0fx", theirs, theirs / time, peer["aim"].get<double>());
    }
    std::printf("\n");
    std::fflush(stdout);
  };
  const auto backward = [&] { torch::autograd::grad({output}, leaves, {grad}, /*retain_graph=*/true); };

  print("forward", false, [&] { workload.forward(workload.inputs); });
  print(workload.has_atomics ? "backward, vector" : "backward", true, backward);
  if (!workload.has_atomics) return;
  ds::detail::gpu::force_scalar_atomics(true);
  print("backward, scalar", true, backward);
  ds::detail::gpu::force_scalar_atomics(false);
  at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/true);
  print("backward, gather", true, backward);
  at::globalContext().setDeterministicAlgorithms(false, /*warn_only=*/false);
}

Json read(const char* path) {
  std::ifstream file(path);
  TORCH_CHECK(file, "cannot read ", path, "; expected a file like those in bench/");
  return Json::parse(file);
}

int run(std::span<char*> arguments) {
  TORCH_CHECK(arguments.size() == 4,
              "usage: discosphere_gpu_bench cuda bench/workloads.json bench/gpu_workloads.json");
  const c10::Device device(arguments[1]);
  Json workloads = read(arguments[2]);
  const Json more = read(arguments[3]);
  workloads.insert(workloads.end(), more["workloads"].begin(), more["workloads"].end());

  // Filling each new tensor with NaN is a debugging aid of the deterministic mode, and no part of the gather.
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  const Rates rates = measure_rates(device, more["matrix_side"]);
  std::printf(
      "Copy %.0f GB/s; matrix products in TFLOP/s: float32 %.1f, TF32 %.1f, float16 %.1f. Times in ms.\n",
      1e-6 / rates.copy, 2e-9 / rates.plain, 2e-9 / rates.tf32, 2e-9 / rates.half);
  std::printf("%-22s %-17s %9s %9s %10s %15s %8s %5s\n", "workload", "pass", "time", "memory", "arithmetic",
              "torch-harmonics", "ratio", "aim");
  for (const Json& entry : workloads) {
    report(entry, more["torch_harmonics_on_h100"].value(entry["name"].get<std::string>(), Json()), device,
           rates);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv, static_cast<size_t>(argc)});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
