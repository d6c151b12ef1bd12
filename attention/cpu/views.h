// Tensors as the CPU kernels of attention take them.
#pragma once

#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/bridge/memory_layout.h>

namespace discosphere::detail {

// Keys are read one number at a time, many times over, so 16-bit fields are widened once beforehand.
inline at::Tensor widened(const at::Tensor& field) { return as_field(field, sum_type(field.scalar_type())); }
inline Qkv widened(const Qkv& fields) {
  return map_distinct(fields, [](const at::Tensor& field) { return widened(field); });
}

// Of widened fields. `valid` comes from dense_key_mask.
inline AttentionInputs kernel_inputs(const Qkv& inputs, const AttentionSettings& settings,
                                     const at::Tensor& valid) {
  return {settings.plan.get(), settings.heads,      settings.scale,      field_of(inputs[0]),
          field_of(inputs[1]), field_of(inputs[2]), flags_or_null(valid)};
}

inline AttentionGradients kernel_gradients(const at::Tensor& grad_output, const Qkv& grads) {
  return {field_of(grad_output), mutable_field_of(grads[0]), mutable_field_of(grads[1]),
          mutable_field_of(grads[2])};
}

}  // namespace discosphere::detail
