// What filling shares with the split layers.
#pragma once

#include <discosphere/bridge/tensors.h>
#include <discosphere/fields/fill_plan.h>

#include <c10/util/FunctionRef.h>

namespace discosphere::detail {

// For any way to run the plan's convolution: convolve(field, weight), with a group for each channel.
at::Tensor fill_holes(const at::Tensor& input, const at::Tensor& mask,
                      c10::function_ref<at::Tensor(const at::Tensor&, const at::Tensor&)> convolve);

}  // namespace discosphere::detail
