// An operator name(Tensor like, str spec) that returns a plan's table as a new tensor, on the device of
// `like` and in the type of its sums. A layer of ordinary tensor operations then needs no buffer, and can be
// traced.
//
// The plan has table(), a vector of doubles, and table_shape(). cuda/plan_table.h has the kernel for GPUs.
#pragma once

#include <discosphere/basis/plan.h>
#include <discosphere/bridge/tensors.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <torch/library.h>

namespace discosphere::detail {

using PlanTableSignature = at::Tensor(const at::Tensor& like, std::string_view spec);

// For a tensor that may be complex.
inline at::ScalarType real_sum_type(const at::Tensor& tensor) {
  return sum_type(c10::toRealValueType(tensor.scalar_type()));
}

// On the CPU.
template <class AnyPlan>
at::Tensor copy_of_table(const AnyPlan& plan, at::ScalarType type) {
  return at::from_blob(const_cast<double*>(plan.table().data()), plan.table_shape(), at::kDouble)
      .to(type, /*non_blocking=*/false, /*copy=*/true);
}

template <class AnyPlan>
at::Tensor plan_table_meta(const at::Tensor& like, std::string_view spec) {
  return at::empty(plan_of_json<AnyPlan>(spec)->table_shape(), like.options().dtype(real_sum_type(like)));
}

template <class AnyPlan>
at::Tensor plan_table_cpu(const at::Tensor& like, std::string_view spec) {
  return copy_of_table(*plan_of_json<AnyPlan>(spec), real_sum_type(like));
}

template <class AnyPlan>
void define_plan_table(torch::Library& library, const char* name) {
  library.def(c10::str(name, "(Tensor like, str spec) -> Tensor").c_str(), {at::Tag::pt2_compliant_tag});
  library.impl(name, c10::kMeta, &plan_table_meta<AnyPlan>);
  library.impl(name, c10::kCPU, &plan_table_cpu<AnyPlan>);
  library.impl(name, c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace discosphere::detail
