// The ways to run a layer that tuning tries, and what the GPU's planner makes of each.
#pragma once

#include "gpu_runs.h"

#include <discosphere/disco/plan.h>
#include <discosphere/gpu/costs.h>
#include <discosphere/gpu/gpu.h>

namespace gpu_bench {

struct Candidate {
  std::string name;
  gpu::Choices choices;
};

// Every list of candidates starts with these two.
inline constexpr size_t kDefaultKernels = 0;
inline constexpr size_t kPlannersPick = 1;

// None for a layer that has no planner.
std::vector<Candidate> candidates_for(const Json& entry);

struct Planned {
  std::string description;  // the same for two candidates only if their kernels are
  gpu::Work forward;
  gpu::Work backward;
};

// Just the work that the cost model counts: one sample, with no bias and no projections.
struct BareLayer {
  std::function<std::vector<Tensor>()> random_arguments;
  std::function<Tensor(const std::vector<Tensor>&)> forward;
  std::function<Planned(const gpu::Gpu&)> plan;
};

std::shared_ptr<const ds::detail::ConvPlan> conv_plan_of(const Json& entry);

BareLayer bare_layer(const Run& run, c10::Device device);

}  // namespace gpu_bench
