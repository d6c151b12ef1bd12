// The operators for attention's forward-mode derivative.
#pragma once

#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

// The derivative of attention_operator's output along the tangents, each of which has its field's shape and
// type. The result is (batch, value channels, output lat, output lon), with its channels last. A GPU refuses
// heads wider than gpu::kMaxHeadWidth.
at::Tensor attention_tangent_operator(const OptionalTensor& mask, const at::Tensor& query,
                                      const at::Tensor& key, const at::Tensor& value,
                                      const at::Tensor& query_tangent, const at::Tensor& key_tangent,
                                      const at::Tensor& value_tangent, std::string_view spec, int64_t heads,
                                      double scale);

// That operator where it applies, and otherwise _attention_tangent_in_blocks. As an operator, that one spares
// autograd from keeping every block.
at::Tensor attention_tangent(const Qkv& inputs, const Qkv& tangents, const AttentionSettings& settings);

// What every back end starts with.
AttentionSettings checked_tangent_settings(const OptionalTensor& mask, const Qkv& inputs, const Qkv& tangents,
                                           std::string_view spec, int64_t heads, double scale);
at::Tensor empty_output_tangent(const Qkv& inputs);

// One function as a kernel of both operators.
template <at::Tensor (*Function)(const Qkv&, const Qkv&, const AttentionSettings&)>
struct TangentKernels {
  static at::Tensor in_blocks(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                              const at::Tensor& value, const at::Tensor& query_tangent,
                              const at::Tensor& key_tangent, const at::Tensor& value_tangent,
                              std::string_view spec, int64_t heads, double scale, double dropout,
                              const OptionalTensor& seed) {
    const Qkv inputs{query, key, value};
    const Qkv tangents{query_tangent, key_tangent, value_tangent};
    AttentionSettings settings = checked_tangent_settings(mask, inputs, tangents, spec, heads, scale);
    settings.dropout = dropout;
    settings.seed = seed;
    return Function(inputs, tangents, settings);
  }

  static at::Tensor fused(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                          const at::Tensor& value, const at::Tensor& query_tangent,
                          const at::Tensor& key_tangent, const at::Tensor& value_tangent,
                          std::string_view spec, int64_t heads, double scale) {
    return in_blocks(mask, query, key, value, query_tangent, key_tangent, value_tangent, spec, heads, scale,
                     0, {});
  }
};

}  // namespace discosphere::detail
