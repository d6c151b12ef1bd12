// Times each workload on a GPU, beside its floor: first all of them as users run them, under PyTorch's
// default flags, and then each in the other settings.
//
// The floor is the larger of two times. One is to read and write the fields once, at the rate of a copy. The
// other is for the channel mixing, and global attention's scores and sums, at the rate of a large matrix
// product in the same setting, plus a neighbourhood's scores and sums without tensor cores. It has no stencil
// work, which depends on the algorithm.
#include "../tests/support/layer_args.h"

#include <discosphere/basis/footprint.h>
#include <discosphere/bridge/cuda/call.h>

#include <torch/csrc/autograd/autograd.h>
#include <torch/cuda.h>

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <regex>

namespace {

namespace ds = discosphere;
using at::Tensor;
using support::Json;

constexpr int64_t kCpuMatrixSide = 256;  // for a rehearsal without a GPU

// Milliseconds per byte and per multiply-add.
struct Rates {
  double copy;
  double plain;
  double tf32;
  double half;
};

// How a workload is run. `name` says what differs from the default.
struct Setting {
  std::string name = "default";
  at::ScalarType type = at::kFloat;
};

struct Run {
  Json entry;
  Setting setting;
};

struct Workload {
  std::vector<Tensor> parameters;
  std::function<Tensor(const std::vector<Tensor>&)> forward;
  std::vector<Tensor> inputs;
  double mixing_products = 0;
  double plain_products = 0;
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

Workload make_workload(const Json& entry, const at::TensorOptions& options, at::MemoryFormat layout) {
  const Json& args = entry["args"];
  const ds::Grid in = support::grid_of(args, "in");
  const ds::Grid out = support::grid_of(args, "out");
  const int64_t batch = entry["batch"];
  const int64_t channels = args["in_channels"];
  const auto field = [&](const ds::Grid& grid) {
    return torch::randn({batch, grid.nlat(), grid.nlon(), channels}, options)
        .permute({0, 3, 1, 2})
        .contiguous(layout)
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

// Prints a line, and returns the same figures.
Json measure(const Run& run, c10::Device device, const Rates& rates) {
  const auto& [name, type] = run.setting;
  at::globalContext().setAllowTF32CuBLAS(name == "TF32");
  at::globalContext().setDeterministicAlgorithms(name == "no atomics", /*warn_only=*/true);
  ds::detail::gpu::Choices choices = ds::detail::gpu::current_choices();
  choices.sums.reset();
  if (name == "scalar atomics") choices.sums = ds::detail::gpu::GradientSums::ScalarAtomics;
  ds::detail::gpu::set_choices(choices);
  const auto layout =
      name == "channels first" ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast;
  const Workload workload = make_workload(run.entry, at::device(device).dtype(type), layout);
  const Tensor output = workload.forward(workload.inputs);
  const Tensor grad = torch::randn_like(output, layout);
  std::vector<Tensor> leaves = workload.parameters;
  size_t input_bytes = 0;
  for (const Tensor& input : workload.inputs) input_bytes += leaves.emplace_back(input).nbytes();

  const double float_rate = name == "TF32" ? rates.tf32 : rates.plain;
  const double arithmetic = workload.mixing_products * (type == at::kFloat ? float_rate : rates.half) +
                            workload.plain_products * rates.plain;
  const auto floor_of = [&](size_t inputs, double passes) {
    return std::max(static_cast<double>(output.nbytes() + inputs * input_bytes) * rates.copy,
                    passes * arithmetic);
  };
  const double floor = floor_of(1, 1) + floor_of(workload.parameters.empty() ? 1 : 2, 2);
  const double forward = milliseconds([&] { workload.forward(workload.inputs); });
  const double backward =
      milliseconds([&] { torch::autograd::grad({output}, leaves, {grad}, /*retain_graph=*/true); });
  const std::string workload_name = run.entry["name"];
  const std::string type_name(c10::getDtypeNames(type).first);
  std::printf("%-22s %-9s %-15s %9.3f %9.3f %9.3f %8.1f\n", workload_name.c_str(), type_name.c_str(),
              name.c_str(), forward, backward, floor, (forward + backward) / floor);
  return {{"name", workload_name}, {"type", type_name},    {"setting", name},
          {"forward", forward},    {"backward", backward}, {"floor", floor}};
}

std::vector<Run> list_runs(const std::vector<Json>& workloads) {
  std::vector<Run> runs;
  std::vector<Run> others;
  for (const Json& entry : workloads) {
    const std::map<std::string, at::ScalarType> types{
        {"float32", at::kFloat}, {"bfloat16", at::kBFloat16}, {"float16", at::kHalf}};
    const at::ScalarType type = types.at(entry.value("type", "float32"));
    runs.push_back({entry, {"default", type}});
    const bool has_weights = entry["layer"] != "ResampleS2" && entry["layer"] != "AvgPool2dS2";
    if (type != at::kBFloat16) others.push_back({entry, {"bfloat16", at::kBFloat16}});
    if (type == at::kFloat && has_weights) others.push_back({entry, {"TF32", type}});
    others.push_back({entry, {"channels first", type}});
    if (has_weights && entry["args"]["in_shape"] > entry["args"]["out_shape"]) {
      others.push_back({entry, {"scalar atomics", type}});
      others.push_back({entry, {"no atomics", type}});
    }
  }
  runs.insert(runs.end(), others.begin(), others.end());
  return runs;
}

// Calls work(0) ... work(count - 1) in a child process, and returns those that failed. After each of those it
// takes a new process, since a CUDA error spoils every later call in the old one.
std::vector<size_t> run_past_failures(size_t count, const std::function<void(size_t)>& work) {
  void* const shared =
      mmap(nullptr, sizeof(size_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  TORCH_CHECK(shared != MAP_FAILED, "cannot share memory with a child process");
  auto& next = *new (shared) std::atomic<size_t>(0);
  std::vector<size_t> failed;
  while (next < count) {
    const pid_t child = fork();
    TORCH_CHECK(child >= 0, "cannot start a child process");
    if (child == 0) {
      try {
        for (; next < count; ++next) work(next);
      } catch (const c10::Error& error) {
        std::printf("%s\n", error.what_without_backtrace());
      } catch (const std::exception& error) {
        std::printf("%s\n", error.what());
      }
      std::_Exit(0);
    }
    waitpid(child, nullptr, 0);
    if (next < count) failed.push_back(next++);
  }
  return failed;
}

Json read(const char* path) {
  std::ifstream file(path);
  TORCH_CHECK(file, "cannot read ", path, "; expected a file like those in bench/");
  return Json::parse(file);
}

int run(std::span<char*> arguments) {
  TORCH_CHECK(
      arguments.size() >= 4 && arguments.size() <= 6,
      "usage: discosphere_gpu_bench cuda bench/workloads.json bench/gpu_workloads.json [REGEX [FILE.jsonl]]");
  const c10::Device device(arguments[1]);
  const Json more = read(arguments[3]);
  std::vector<Json> workloads = read(arguments[2]);
  workloads.insert(workloads.end(), more["workloads"].begin(), more["workloads"].end());
  const char* const pattern = arguments.size() > 4 ? arguments[4] : "";
  const std::regex wanted(pattern);
  std::erase_if(workloads, [&](const Json& entry) {
    return !std::regex_search(entry["name"].get<std::string>(), wanted);
  });
  TORCH_CHECK(!workloads.empty(), "no workload's name matches ", pattern,
              "; see the two files for the names");
  const std::vector<Json> first = more.value("first", Json::array());
  std::ranges::stable_sort(workloads, {},
                           [&](const Json& entry) { return std::ranges::find(first, entry["name"]); });
  const std::vector<Run> runs = list_runs(workloads);

  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // what is printed survives a time limit
  std::ofstream figures(arguments.size() > 5 ? arguments[5] : "/dev/null");
  TORCH_CHECK(figures, "cannot write ", arguments.back(), "; expected a file in a folder that exists");
  // Filling each new tensor with NaN is a debugging aid of the deterministic mode, and no part of the gather.
  at::globalContext().setDeterministicFillUninitializedMemory(false);
  std::optional<Rates> rates;  // only children touch the device, since CUDA does not survive a fork
  const auto failed = run_past_failures(runs.size(), [&](size_t i) {
    if (!rates) {
      rates = measure_rates(device, device.is_cpu() ? kCpuMatrixSide : more["matrix_side"].get<int64_t>());
      std::printf(
          "Copy %.0f GB/s; matrix products in TFLOP/s: float32 %.1f, TF32 %.1f, float16 %.1f. Times in ms.\n",
          1e-6 / rates->copy, 2e-9 / rates->plain, 2e-9 / rates->tf32, 2e-9 / rates->half);
      std::printf("%-22s %-9s %-15s %9s %9s %9s %8s\n", "workload", "type", "setting", "forward", "backward",
                  "floor", "/ floor");
    }
    figures << measure(runs[i], device, *rates) << '\n' << std::flush;
  });
  for (const size_t i : failed) {
    std::printf("FAILED: %s, %s\n", runs[i].entry["name"].get<std::string>().c_str(),
                runs[i].setting.name.c_str());
  }
  return failed.empty() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run({argv, static_cast<size_t>(argc)});
  } catch (const c10::Error& error) {
    std::fprintf(stderr, "%s\n", error.what_without_backtrace());
    return 1;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
