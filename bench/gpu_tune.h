// Times the planner's candidates on each workload, beside the cost model's estimates. scripts/gpu_fit.py fits
// the costs to the figures.
#pragma once

#include "gpu_runs.h"

namespace gpu_bench {

// Says whether every candidate ran, and agreed with the default kernels.
bool time_candidates(const Job& job);

}  // namespace gpu_bench
