// What filling and winds share with the split layers and the GPU.
#pragma once

#include <discosphere/bridge/tensors.h>
#include <discosphere/fields/fill_plan.h>
#include <discosphere/fields/wind_plan.h>

#include <c10/util/FunctionRef.h>

namespace discosphere::detail {

// For any way to run the plan's convolution: convolve(field, weight), with a group for each channel.
at::Tensor fill_holes(const at::Tensor& input, const at::Tensor& mask,
                      c10::function_ref<at::Tensor(const at::Tensor&, const at::Tensor&)> convolve);

// For the operator angle_functions: the plan's, as (4, the grid's shape), in a new tensor on the CPU.
at::Tensor angle_function_tensor(const WindPlan& plan, at::ScalarType type);

}  // namespace discosphere::detail
