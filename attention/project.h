// The 1×1 projections around attention. On small neighbourhoods they are most of a layer's work.
#pragma once

#include <discosphere/runtime/tensors.h>

#include <vector>

namespace discosphere::detail {

// `weight` is (all output channels, input channels); the outputs take `widths` of its rows each.
std::vector<at::Tensor> project_operator(const at::Tensor& input, const at::Tensor& weight,
                                         const OptionalTensor& bias, c10::SymIntArrayRef widths);

}  // namespace discosphere::detail
