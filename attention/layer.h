// A whole attention layer, from inputs to the last projection. The C++ modules call it directly, and
// Python through the operator discosphere::attention_layer.
#pragma once

#include <discosphere/attention/blocks.h>

namespace discosphere::detail {

// In the order query, key, value, output.
struct AttentionParameters {
  std::array<at::Tensor, 4> weights;
  std::array<OptionalTensor, 4> biases;
  OptionalTensor query_gain;  // the two come together, and turn on QK normalisation
  OptionalTensor key_gain;
  OptionalTensor learned_scale;  // multiplies the settings' scale
};

// Both draw the dropout seed themselves.
at::Tensor attend_projected(const Qkv& projected, AttentionSettings settings);
at::Tensor attention_layer(const Qkv& fields, const AttentionParameters& parameters,
                           AttentionSettings settings);

}  // namespace discosphere::detail
