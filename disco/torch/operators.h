// The registered operators of convolution, called through the dispatcher. Plain and transposed layers
// differ only in the table that `spec` names.
#pragma once

#include <discosphere/bridge/tensors.h>
#include <discosphere/disco/plan.h>

#include <string_view>
#include <tuple>

namespace discosphere::detail {

// `table` holds the values of a custom basis, and is absent otherwise. The field that an operator returns has
// its channels last, unless `contiguous`.
at::Tensor conv_operator(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         std::string_view spec, const OptionalTensor& table, int64_t groups,
                         std::string_view algorithm, bool contiguous = false);

// The gradients of input and weight. Each needs the other tensor: it is computed if that one is given,
// and is empty otherwise.
std::tuple<at::Tensor, at::Tensor> conv_backward_operator(const at::Tensor& grad_output,
                                                          const OptionalTensor& input,
                                                          const OptionalTensor& weight, std::string_view spec,
                                                          const OptionalTensor& table, int64_t groups,
                                                          std::string_view algorithm,
                                                          bool contiguous = false);

// The Meta kernels check the arguments and allocate the results; the others start by calling them.
at::Tensor conv_meta(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                     std::string_view spec, const OptionalTensor& table, int64_t groups,
                     std::string_view algorithm, bool contiguous = false);
std::tuple<at::Tensor, at::Tensor> conv_backward_meta(const at::Tensor& grad_output,
                                                      const OptionalTensor& input,
                                                      const OptionalTensor& weight, std::string_view spec,
                                                      const OptionalTensor& table, int64_t groups,
                                                      std::string_view algorithm, bool contiguous = false);

// For kernels that write only channels-last memory: their result, as the operator's `contiguous` asks.
at::Tensor contiguous_if(bool contiguous, const at::Tensor& field);

std::shared_ptr<const ConvPlan> conv_plan(std::string_view spec, const OptionalTensor& table);

// What a bfloat16 layer with these channels mixes with on this processor. Null for float32 products.
BFloat16Product bfloat16_product_for(const Mixing& mixing);

}  // namespace discosphere::detail
