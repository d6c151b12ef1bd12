// The registered operators of attention, called through the dispatcher. `spec` names an AttentionPlan, which
// may be the whole sphere. Each takes the mask of key_mask.h, or none.
#pragma once

#include <discosphere/bridge/tensors.h>

#include <string_view>
#include <tuple>

namespace discosphere::detail {

using TensorPair = std::tuple<at::Tensor, at::Tensor>;
using TensorTriple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// On projected fields. Returns the output and, with one channel per head, the log of the softmax's
// denominator. `seed` is an int64 scalar that decides which weights drop out; it is needed if dropout > 0.
// A vector of seeds divides the batch into as many equal parts, each with its own. Under a mask, a query
// whose disk has no valid key gets 0 and a log of −∞; global attention needs a valid key in each sample.
TensorPair attention_operator(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                              const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                              double dropout, const OptionalTensor& seed);

// The same, except that a fused kernel may draw the dropout from the device's generator and ignore `seed`.
// The third result records the draw (random_state.h), and takes the seed's place in the backward pass. Layers
// call this one.
TensorTriple attention_with_dropout_operator(const OptionalTensor& mask, const at::Tensor& query,
                                             const at::Tensor& key, const at::Tensor& value,
                                             std::string_view spec, int64_t heads, double scale,
                                             double dropout, const at::Tensor& seed);

// The gradients of query, key and value. `saved` is (query, key, value, output, log_sum).
// Where the value is the key, `saved` may leave it out: the key then gets both gradients, and the third is
// empty.
TensorTriple attention_backward_operator(const OptionalTensor& mask, const at::Tensor& grad_output,
                                         at::TensorList saved, std::string_view spec, int64_t heads,
                                         double scale, double dropout, const OptionalTensor& seed);

}  // namespace discosphere::detail
