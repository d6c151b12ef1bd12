// The 1×1 projections around attention. On small neighbourhoods they are most of a layer's work.
#pragma once

#include <discosphere/bridge/tensors.h>

#include <tuple>
#include <vector>

namespace discosphere::detail {

// `weight` is (all output channels, input channels); the outputs take `widths` of its rows each.
std::vector<at::Tensor> project_operator(const at::Tensor& input, const at::Tensor& weight,
                                         const OptionalTensor& bias, c10::SymIntArrayRef widths);

// The Meta kernels check the arguments and allocate the results; the others start by calling them.
std::vector<at::Tensor> project_meta(const at::Tensor& input, const at::Tensor& weight,
                                     const OptionalTensor& bias, c10::SymIntArrayRef widths);

// The gradients of input, weight and bias. One that is not wanted is empty.
std::tuple<at::Tensor, at::Tensor, at::Tensor> project_backward_meta(at::TensorList grads,
                                                                     const at::Tensor& input,
                                                                     const at::Tensor& weight, bool for_input,
                                                                     bool for_parameters);

}  // namespace discosphere::detail
