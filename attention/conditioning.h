// LibTorch's fused kernels for global attention take their gradients from the rounded output and a rounded
// log-sum-exp. That is exact enough only for keys and values around zero, and for moderate scores.
#pragma once

#include <discosphere/runtime/tensors.h>

namespace discosphere::detail {

// A typical value of each sample and channel, as (batch, channels, 1, 1), or 0 where the signs are mixed. It
// has no gradient. Taking any constant off all keys changes nothing, and taking one off all values takes it
// off the output.
at::Tensor centre_of(const at::Tensor& field);

// Whether the fused backward pass is too coarse for fields of this type, as a flag on log_sum's device.
at::Tensor has_large_scores(const at::Tensor& log_sum, at::ScalarType type);

}  // namespace discosphere::detail
