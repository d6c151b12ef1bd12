// Times each workload beside its floor, with the fused kernels off and on: first all of them as users run
// them, under PyTorch's default flags, and then each in the other settings.
//
// The floor is the larger of two times. One is to read and write the fields once, at the rate of a copy. The
// other is for the channel mixing, and global attention's scores and sums, at the rate of a large matrix
// product in the same setting, plus a neighbourhood's scores and sums without tensor cores. It has no stencil
// work, which depends on the algorithm.
#pragma once

#include "gpu_runs.h"

namespace gpu_bench {

// Says whether every workload gave its figures.
bool time_steps(const Job& job);

}  // namespace gpu_bench
