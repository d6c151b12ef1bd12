// LibTorch's fused kernels for global attention take their gradients from the rounded output and a rounded
// log-sum-exp. That is exact enough only for keys and values around zero, and for moderate scores.
#pragma once

#include <discosphere/bridge/tensors.h>

namespace discosphere::detail {

struct CentredField {
  at::Tensor rest;
  at::Tensor centre;  // (batch, channels, 1, 1): a typical value, or 0 where there is none
};

// Only for a computation that any other centre would leave as it is: taking a constant off all keys changes
// nothing, and taking one off all values takes it off the output.
CentredField centred(const at::Tensor& field);

// Whether some sample's mean is larger than its variation, on the points that `mask` leaves. A GPU is not
// asked, since the host would wait.
bool is_known_to_have_large_mean(const at::Tensor& field, const OptionalTensor& mask);

// Whether the fused backward pass is too coarse for fields of this type, as a flag on log_sum's device.
at::Tensor has_large_scores(const at::Tensor& log_sum, at::ScalarType type);

}  // namespace discosphere::detail
