// Attention written with ordinary LibTorch operations, one block of queries at a time so that no N×N matrix
// exists. It serves where the fused kernels cannot: large scores, float64 on a GPU, and derivatives
// beyond the first. The derivatives here are differentiable in turn, and run under vmap.
#pragma once

#include <discosphere/attention/torch/operators.h>
#include <discosphere/attention/torch/query_blocks.h>

namespace discosphere::detail {

// (output, log_sum)
TensorPair attend_in_blocks(const Qkv& inputs, const AttentionSettings& settings,
                            const GlobalBlocks& global = {});

Qkv gradients_in_blocks(const at::Tensor& grad_output, const Qkv& inputs, const AttentionSettings& settings,
                        const GlobalBlocks& global = {});

// The output's derivative along the tangents, in the inputs' type.
at::Tensor tangent_in_blocks(const Qkv& inputs, const Qkv& tangents, const AttentionSettings& settings);

// The derivatives of ⟨gradients, tangents⟩, each with the shape and type of the field that it is named after.
struct SecondDerivatives {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
  at::Tensor grad_output;
};

SecondDerivatives second_derivatives_in_blocks(const at::Tensor& grad_output, const Qkv& inputs,
                                               const Qkv& tangents, const AttentionSettings& settings);

}  // namespace discosphere::detail
