// Global attention on LibTorch's fused GPU kernels.
#pragma once

#include <discosphere/attention/torch/operators.h>
#include <discosphere/attention/torch/settings.h>
#include <discosphere/bridge/cuda/call.h>

namespace discosphere::detail::gpu {

// False for neighbourhoods, for float64, and at the edges of the kernels' ranges.
bool has_global_kernels(const Qkv& inputs, const AttentionSettings& settings);

// (output, log_sum). With dropout, it records the draw in `random_state`.
TensorPair attend_globally(const Call& call, const Qkv& inputs, const AttentionSettings& settings,
                           const at::Tensor& random_state);

// With dropout, the settings' seed is that random state.
Qkv global_gradients(const Call& call, const at::Tensor& grad_output, const Qkv& inputs,
                     const at::Tensor& output, const at::Tensor& log_sum, const AttentionSettings& settings);

}  // namespace discosphere::detail::gpu
