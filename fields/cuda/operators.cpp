#include <discosphere/fields/torch/operators.h>

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/bridge/cuda/platform.h>

#include <torch/library.h>

namespace discosphere::detail::gpu {

struct WindTables {
  DeviceTable<at::ScalarType, at::Tensor> angle_functions;
};

namespace {

at::Tensor angle_functions_gpu(const at::Tensor& like, std::string_view spec) {
  const auto plan = plan_of_json<WindPlan>(spec);
  const at::ScalarType type = sum_type(like.scalar_type());
  const auto upload = [&](TableMemory& memory) { return memory.keep(angle_function_tensor(*plan, type)); };
  return Call(like).table(*plan, &WindTables::angle_functions, type, upload).clone();
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("angle_functions", dispatch_key(), angle_functions_gpu);
}

}  // namespace discosphere::detail::gpu
