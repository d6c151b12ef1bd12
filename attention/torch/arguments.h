// The checks and the results of the attention operators, which every back end starts with.
#pragma once

#include <discosphere/attention/torch/operators.h>
#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

// Each is a field of two axes, with the size of its grid.
void check_on_grids(const Qkv& fields, const AttentionPlan& plan, const char* key_name = "key",
                    const char* value_name = "value");

AttentionSettings checked_settings(const OptionalTensor& mask, const Qkv& inputs, std::string_view spec,
                                   int64_t heads, double scale, double dropout, const OptionalTensor& seed);
// The same, except that `seed` may be a random state.
AttentionSettings checked_backward_settings(const OptionalTensor& mask, const Qkv& inputs,
                                            std::string_view spec, int64_t heads, double scale,
                                            double dropout, const OptionalTensor& seed);

// What the backward pass needs of the forward one. The operator takes it as the list `saved`.
struct SavedAttention {
  Qkv inputs;
  at::Tensor output;   // (batch, value channels, lat, lon)
  at::Tensor log_sum;  // (batch, heads, lat, lon)
  bool value_is_key;   // then the list leaves the value out, and the key gets both gradients

  static SavedAttention from_list(at::TensorList saved);
  std::vector<at::Tensor> listed() const;
};

SavedAttention checked_saved(const at::Tensor& grad_output, at::TensorList list, int64_t heads);

// Calls the backward operator.
TensorTriple attention_gradients(const at::Tensor& grad_output, const SavedAttention& saved,
                                 const AttentionSettings& settings);

// (output, log_sum)
TensorPair empty_results(const Qkv& inputs, int64_t heads);
// If `shared`, key and value get one and the same.
Qkv empty_gradients(const Qkv& inputs, bool shared);

// As the backward operator returns them.
TensorTriple as_results(const Qkv& grads, const SavedAttention& saved);

}  // namespace discosphere::detail
