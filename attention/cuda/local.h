// Neighbourhood attention on our own GPU kernels. They can also go over the whole sphere, though without
// tensor cores.
#pragma once

#include <discosphere/attention/torch/operators.h>
#include <discosphere/attention/torch/settings.h>
#include <discosphere/bridge/cuda/call.h>

namespace discosphere::detail::gpu {

// The kernels take no wider heads.
bool heads_fit_a_warp(const Qkv& inputs, const AttentionSettings& settings);
// True for neighbourhood attention with such heads.
bool has_local_kernels(const Qkv& inputs, const AttentionSettings& settings);

// (output, log_sum)
TensorPair attend_locally(const Call& call, const Qkv& inputs, const AttentionSettings& settings);

at::Tensor local_tangent(const Call& call, const Qkv& inputs, const Qkv& tangents,
                         const AttentionSettings& settings);

Qkv local_gradients(const Call& call, const at::Tensor& grad_output, const Qkv& inputs,
                    const at::Tensor& output, const AttentionSettings& settings);

// Overwrites dense, channels-last gradients if `flag` is true, without waiting for it.
void redo_gradients_if(const Call& call, const at::Tensor& flag, const at::Tensor& grad_output,
                       const Qkv& inputs, const at::Tensor& output, const AttentionSettings& settings,
                       const Qkv& grads);

}  // namespace discosphere::detail::gpu
