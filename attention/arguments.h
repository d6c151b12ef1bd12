// The checks and the results of the attention operators, which every back end starts with.
#pragma once

#include <discosphere/attention/blocks.h>

namespace discosphere::detail {

AttentionSettings checked_settings(const Qkv& inputs, std::string_view spec, int64_t heads, double scale,
                                   double dropout, const OptionalTensor& seed);

// Returns the inputs among the backward operator's `saved`.
Qkv checked_saved(const at::Tensor& grad_output, at::TensorList saved, int64_t heads);

// (output, log_sum)
std::tuple<at::Tensor, at::Tensor> empty_results(const Qkv& inputs, int64_t heads);
Qkv empty_gradients(const Qkv& inputs);

}  // namespace discosphere::detail
