// The GPU benchmark's command line. docs/gpu-check.md describes its two modes.
#include "gpu_steps.h"
#include "gpu_tune.h"

#include <cstdio>
#include <fstream>
#include <regex>

namespace {

using support::Json;

constexpr int64_t kCpuMatrixSide = 256;  // for a rehearsal without a GPU

int run(std::span<char*> arguments) {
  const bool tunes = arguments.size() > 1 && std::string_view(arguments[1]) == "tune";
  if (tunes) arguments = arguments.subspan(1);
  TORCH_CHECK(arguments.size() >= 4 && arguments.size() <= 6,
              "usage: discosphere_gpu_bench [tune] cuda bench/workloads.json bench/gpu_workloads.json "
              "[REGEX [FILE.jsonl]]");
  const c10::Device device(arguments[1]);
  const Json more = gpu_bench::read_json(arguments[3]);
  std::vector<Json> workloads = gpu_bench::read_json(arguments[2]);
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

  std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);  // what is printed survives a time limit
  std::ofstream figures(arguments.size() > 5 ? arguments[5] : "/dev/null");
  TORCH_CHECK(figures, "cannot write ", arguments.back(), "; expected a file in a folder that exists");
  const gpu_bench::Job job{device, workloads,
                           device.is_cpu() ? kCpuMatrixSide : more["matrix_side"].get<int64_t>(), figures};
  return (tunes ? gpu_bench::time_candidates(job) : gpu_bench::time_steps(job)) ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  int status = 1;
  gpu_bench::run_or_print_error(stderr, [&] { status = run({argv, static_cast<size_t>(argc)}); });
  return status;
}
