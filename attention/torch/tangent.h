// The operator for attention's forward-mode derivative, without dropout.
#pragma once

#include <discosphere/attention/torch/blocks.h>

namespace discosphere::detail {

// The derivative of attention_operator's output along the tangents, each of which has its field's shape and
// type. The result is (batch, value channels, output lat, output lon), with its channels last. A GPU refuses
// heads wider than gpu::kMaxHeadWidth.
at::Tensor attention_tangent_operator(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                      const at::Tensor& query_tangent, const at::Tensor& key_tangent,
                                      const at::Tensor& value_tangent, std::string_view spec, int64_t heads,
                                      double scale);

// What every back end starts with.
AttentionSettings checked_tangent_settings(const Qkv& inputs, const Qkv& tangents, std::string_view spec,
                                           int64_t heads, double scale);
at::Tensor empty_output_tangent(const Qkv& inputs);

}  // namespace discosphere::detail
