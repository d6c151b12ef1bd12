// The plan that a printed convolution shows.
#pragma once

#include <discosphere/bridge/device_plan.h>
#include <discosphere/disco/plan.h>

namespace discosphere::detail {

extern constinit DevicePlanner<const ConvPlan&, const Mixing&, Algorithm> gpu_convolution_plan;

// As in "plan: ..." or "GPU plan for float32: ...".
std::string printed_plan(const Placement& place, const ConvPlan& plan, const Mixing& mixing,
                         Algorithm algorithm);

}  // namespace discosphere::detail
