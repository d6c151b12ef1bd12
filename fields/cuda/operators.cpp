#include <discosphere/bridge/cuda/plan_table.h>
#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/fields/wind_plan.h>

#include <torch/library.h>

namespace discosphere::detail::gpu {

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("angle_functions", dispatch_key(), &plan_table_gpu<WindPlan>);
}

}  // namespace discosphere::detail::gpu
