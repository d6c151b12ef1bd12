#include "timing.h"

#include <discosphere/simd/instruction_set.h>

#include <fstream>
#include <iostream>

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (argc > 2) {
    std::cerr << "usage: discosphere_bench [--benchmark_...] [WORKLOADS.json]\n";
    return 2;
  }
  for (const auto& workload : nlohmann::json::parse(std::ifstream(argc > 1 ? argv[1] : WORKLOADS_FILE))) {
    (workload["layer"] == "NeighborhoodAttentionS2" ? bench::add_attention : bench::add_conv)(workload);
  }
  bench::add_resampling();
  bench::add_products();
  benchmark::AddCustomContext("instruction set", discosphere::detail::instruction_sets().front().name);
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
