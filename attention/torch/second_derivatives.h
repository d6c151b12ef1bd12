// second_derivatives_in_blocks as an operator. A trace then holds one call, and not every block.
#pragma once

#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/blocks.h>
#include <discosphere/bridge/derivatives.h>

namespace discosphere::detail {

// Undefined tangents count as zero.
SecondDerivatives second_derivatives(const at::Tensor& grad_output, const Qkv& inputs, const Qkv& tangents,
                                     const AttentionSettings& settings);

// A function like that one as a kernel of the operator.
template <decltype(second_derivatives) Function>
Tensors second_derivatives_kernel(const OptionalTensor& mask, const at::Tensor& grad_output,
                                  at::TensorList inputs, at::TensorList tangents, std::string_view spec,
                                  int64_t heads, double scale, double dropout, const OptionalTensor& seed) {
  const Qkv fields = unpack<3>(inputs);
  const SecondDerivatives of =
      Function(grad_output, fields, unpack<3>(tangents),
               checked_backward_settings(mask, fields, spec, heads, scale, dropout, seed));
  return {of.query, of.key, of.value, of.grad_output};
}

}  // namespace discosphere::detail
