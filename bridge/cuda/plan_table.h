// The GPU's kernel for an operator of bridge/plan_table.h.
#pragma once

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/bridge/plan_table.h>

namespace discosphere::detail::gpu {

// The gpu_tables of such a plan.
struct PlanTableCopies {
  DeviceTable<at::ScalarType, at::Tensor> by_type;
};

template <class AnyPlan>
at::Tensor plan_table_gpu(const at::Tensor& like, std::string_view spec) {
  const auto plan = plan_of_json<AnyPlan>(spec);
  const at::ScalarType type = real_sum_type(like);
  const auto upload = [&](TableMemory& memory) { return memory.keep(copy_of_table(*plan, type)); };
  return Call(like).table(*plan, &PlanTableCopies::by_type, type, upload).clone();
}

}  // namespace discosphere::detail::gpu
