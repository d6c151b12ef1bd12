// The plan that a printed layer of neighbourhood attention shows on a GPU.
#pragma once

#include <discosphere/attention/plan.h>
#include <discosphere/bridge/device_plan.h>

namespace discosphere::detail {

// Takes the heads, and the keys' and the values' channels.
extern constinit DevicePlanner<const AttentionPlan&, int64_t, int64_t, int64_t> gpu_attention_plan;

}  // namespace discosphere::detail
