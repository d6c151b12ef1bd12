// What the GPU benchmark's two modes share: a workload in a setting, a timer, and processes that may crash.
#pragma once

#include "../tests/support/layer_args.h"

#include <discosphere/gpu/choices.h>

#include <cstdio>
#include <functional>
#include <ostream>

namespace gpu_bench {

namespace ds = discosphere;
namespace gpu = discosphere::detail::gpu;
using at::Tensor;
using support::Json;

struct Job {
  c10::Device device;
  std::vector<Json> workloads;  // the most important first
  int64_t matrix_side;          // of the products whose rates make the floor
  std::ostream& figures;        // takes a line of JSON for each measurement
};

struct Run {
  Json entry;
  std::string setting;  // "default", or what differs from it
  at::ScalarType type;

  std::string name() const { return entry["name"]; }
  std::string type_name() const { return std::string(c10::getDtypeNames(type).first); }
};

Json read_json(const std::string& path);

Run default_run(const Json& entry);
// In bfloat16 and with TF32, where those differ from the default.
std::vector<Run> tensor_core_runs(const Json& entry);
// Every workload's default run, and then their runs on tensor cores.
std::vector<Run> runs_in_each_precision(const std::vector<Json>& workloads);
bool has_weights(const Json& entry);

inline double points(const ds::Grid& grid) { return static_cast<double>(grid.npoints()); }

// In channels-last memory.
Tensor random_field(int64_t batch, int64_t channels, const ds::Grid& grid, const at::TensorOptions& options);

// The median of several laps of calls. A lap has to be long enough to drown the wait at its end.
double milliseconds(const std::function<void()>& work, int laps = 5, double lap_milliseconds = 20);

// Says whether `work` returned. If it throws, the message goes to `stream`, without LibTorch's backtrace.
bool run_or_print_error(std::FILE* stream, const std::function<void()>& work);

// Calls work(0) ... work(count - 1) in a child process, and says whether all returned. After one that throws,
// crashes, or hangs on a card, it goes on at after_failure(i) in a new process, since a CUDA error spoils
// every later call in the old one. CUDA does not survive a fork, so only `work` may touch the device.
bool run_past_failures(c10::Device device, size_t count, const std::function<void(size_t)>& work,
                       const std::function<size_t(size_t)>& after_failure);

}  // namespace gpu_bench
