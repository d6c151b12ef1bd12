// Times several things in turn within each iteration, so that a noisy machine moves them together and
// their ratios hold.
#pragma once

#include <benchmark/benchmark.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace bench {

class Stopwatch {
 public:
  void time(const std::string& name, const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    laps_[name].push_back(
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }

  // Runs `round` once to warm up, then once per iteration, and reports each name's median.
  void run(benchmark::State& state, const std::function<void()>& round) {
    round();
    laps_.clear();
    while (state.KeepRunning()) round();
    for (const auto& [name, laps] : laps_) state.counters[name + "_ms"] = median(name);
  }

  double median(const std::string& name) const {
    std::vector<double> laps = laps_.at(name);
    std::ranges::sort(laps);
    return laps[laps.size() / 2];
  }

 private:
  std::map<std::string, std::vector<double>> laps_;
};

inline void add(const std::string& name, const std::function<void(benchmark::State&)>& body) {
  benchmark::RegisterBenchmark(name.c_str(), body)
      ->Unit(benchmark::kMillisecond)
      ->UseRealTime()
      ->Iterations(15);
}

void add_products();
void add_resampling();
void add_conv(const nlohmann::json& workload);
void add_attention(const nlohmann::json& workload);

}  // namespace bench
