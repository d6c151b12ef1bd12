// Global attention on LibTorch's fused CPU kernels, or with dropout on our own. Fields are dense, channels
// last, and float32 or float64.
#pragma once

#include <discosphere/attention/torch/operators.h>
#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

// (output, log_sum)
TensorPair attend_globally(const Qkv& inputs, const AttentionSettings& settings);

Qkv global_gradients(const at::Tensor& grad_output, const Qkv& inputs, const at::Tensor& output,
                     const at::Tensor& log_sum, const AttentionSettings& settings);

}  // namespace discosphere::detail
