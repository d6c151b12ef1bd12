#include "gpu_runs.h"

#include <torch/cuda.h>

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>

namespace gpu_bench {
namespace {

constexpr unsigned kPatienceSeconds = 60;

}  // namespace

Json read_json(const std::string& path) {
  std::ifstream file(path);
  TORCH_CHECK(file, "cannot read ", path, "; expected a file like those in bench/");
  return Json::parse(file);
}

Run default_run(const Json& entry) {
  const std::map<std::string, at::ScalarType> types{
      {"float32", at::kFloat}, {"bfloat16", at::kBFloat16}, {"float16", at::kHalf}};
  return {entry, "default", types.at(entry.value("type", "float32"))};
}

std::vector<Run> tensor_core_runs(const Json& entry) {
  const at::ScalarType type = default_run(entry).type;
  std::vector<Run> runs;
  if (type != at::kBFloat16) runs.push_back({entry, "bfloat16", at::kBFloat16});
  if (type == at::kFloat && has_weights(entry)) runs.push_back({entry, "TF32", type});
  return runs;
}

std::vector<Run> runs_in_each_precision(const std::vector<Json>& workloads) {
  std::vector<Run> runs;
  for (const Json& entry : workloads) runs.push_back(default_run(entry));
  for (const Json& entry : workloads) std::ranges::copy(tensor_core_runs(entry), std::back_inserter(runs));
  return runs;
}

bool has_weights(const Json& entry) {
  return entry["layer"] != "ResampleS2" && entry["layer"] != "AvgPool2dS2";
}

Tensor random_field(int64_t batch, int64_t channels, const ds::Grid& grid, const at::TensorOptions& options) {
  return torch::randn({batch, grid.nlat(), grid.nlon(), channels}, options).permute({0, 3, 1, 2});
}

double milliseconds(const std::function<void()>& work, int laps, double lap_milliseconds) {
  const auto lap = [&](int calls) {
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) work();
    if (torch::cuda::is_available()) torch::cuda::synchronize();
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() /
           calls;
  };
  lap(2);
  const int calls = std::clamp(static_cast<int>(lap_milliseconds / lap(1)), 1, 200);
  std::vector<double> times(laps);
  for (double& time : times) time = lap(calls);
  std::ranges::sort(times);
  return times[laps / 2];
}

bool run_or_print_error(std::FILE* stream, const std::function<void()>& work) {
  try {
    work();
    return true;
  } catch (const c10::Error& error) {
    std::fprintf(stream, "%s\n", error.what_without_backtrace());
  } catch (const std::exception& error) {
    std::fprintf(stream, "%s\n", error.what());
  }
  return false;
}

bool run_past_failures(c10::Device device, size_t count, const std::function<void(size_t)>& work,
                       const std::function<size_t(size_t)>& after_failure) {
  void* const shared =
      mmap(nullptr, sizeof(size_t), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  TORCH_CHECK(shared != MAP_FAILED, "cannot share memory with a child process");
  auto& next = *new (shared) std::atomic<size_t>(0);
  bool all_returned = true;
  while (next < count) {
    const pid_t child = fork();
    TORCH_CHECK(child >= 0, "cannot start a child process");
    if (child == 0) {
      run_or_print_error(stdout, [&] {
        for (; next < count; ++next) {
          if (!device.is_cpu()) alarm(kPatienceSeconds);
          work(next);
        }
      });
      std::_Exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    if (next >= count) break;
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
      std::printf("Stopped after %u s.\n", kPatienceSeconds);
    } else if (WIFSIGNALED(status)) {
      std::printf("Ended by signal %d.\n", WTERMSIG(status));
    }
    all_returned = false;
    next = after_failure(next);
  }
  return all_returned;
}

}  // namespace gpu_bench
