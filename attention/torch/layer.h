// A whole attention layer, from inputs to the last projection. The C++ modules call it directly, and
// Python through the operator discosphere::attention_layer.
#pragma once

#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

// In the order query, key, value, output.
struct AttentionParameters {
  std::array<at::Tensor, 4> weights;
  std::array<OptionalTensor, 4> biases;
  OptionalTensor query_gain;  // the two come together, and turn on QK normalisation
  OptionalTensor key_gain;
  OptionalTensor learned_scale;  // multiplies the settings' scale
};

// As Python passes them: four weights, and four biases that may be absent.
AttentionParameters listed_parameters(at::TensorList weights, const c10::List<OptionalTensor>& biases,
                                      const OptionalTensor& query_gain, const OptionalTensor& key_gain,
                                      const OptionalTensor& learned_scale);

// A missing key or value is the query.
inline Qkv with_defaults(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value) {
  return {query, key.defined() ? key : query, value.defined() ? value : query};
}

// As attention_layer and attend_projected take them. Fields that are one tensor stay so.
Qkv with_two_axes(const Qkv& fields, const AttentionPlan& plan);

// Draws the dropout seed itself. If the settings have a mask, the fields have been through apply_key_mask.
at::Tensor attention_layer(const Qkv& fields, const AttentionParameters& parameters,
                           AttentionSettings settings);

}  // namespace discosphere::detail
