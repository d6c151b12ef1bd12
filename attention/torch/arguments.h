// The checks and the results of the attention operators, which every back end starts with.
#pragma once

#include <discosphere/attention/torch/blocks.h>

namespace discosphere::detail {

AttentionSettings checked_settings(const Qkv& inputs, std::string_view spec, int64_t heads, double scale,
                                   double dropout, const OptionalTensor& seed);
// The same, except that `seed` may be a random state.
AttentionSettings checked_backward_settings(const Qkv& inputs, std::string_view spec, int64_t heads,
                                            double scale, double dropout, const OptionalTensor& seed);

// Returns the inputs among the backward operator's `saved`.
Qkv checked_saved(const at::Tensor& grad_output, at::TensorList given, int64_t heads);

// (output, log_sum)
std::tuple<at::Tensor, at::Tensor> empty_results(const Qkv& inputs, int64_t heads);
// If `shared`, key and value get one and the same.
Qkv empty_gradients(const Qkv& inputs, bool shared);

// For the backward operator's `saved`, which may leave out the value.
inline bool value_is_key(at::TensorList saved) { return saved.size() == 4; }
std::vector<at::Tensor> with_value(at::TensorList saved);
TensorTriple as_results(Qkv grads, at::TensorList saved, at::ScalarType type);

}  // namespace discosphere::detail
