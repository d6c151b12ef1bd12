// The record of which attention weights dropped out, which attention_with_dropout hands to the backward pass.
//
// It is an int64 tensor of shape (batch, pieces, 2). A GPU's fused kernels draw from PyTorch's generator, and
// each of their launches leaves its Philox seed and offset at its first sample and its piece of the queries.
// Everywhere else the weights follow dropout.h's hash, and every pair is that seed and −1.
#pragma once

#include <discosphere/attention/dropout.h>
#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

// The most queries of one sample that one launch with dropout may take; 0 if even one is too many.
int64_t queries_per_piece(const AttentionSettings& settings);

std::vector<c10::SymInt> random_state_shape(const at::Tensor& query, const AttentionSettings& settings);
at::Tensor empty_random_state(const at::Tensor& query, const AttentionSettings& settings);
at::Tensor hashed_random_state(const at::Tensor& query, const AttentionSettings& settings);

inline bool is_random_state(const OptionalTensor& seed) { return present(seed) && seed->dim() == 3; }

// The hash's seeds, as a scalar or a vector, whether the settings hold those or a random state.
at::Tensor hash_seeds(const AttentionSettings& settings);

// Ones and zeros on the CPU, as (batch, heads, the block's queries, keys), for the weights that the hash
// keeps.
at::Tensor hashed_kept_weights(const c10::SymInt& batch, const AttentionSettings& settings,
                               const DropoutBlock& block);

// Waits for the device.
bool was_drawn_by_fused_kernel(const AttentionSettings& settings);

// Ones and zeros, as (batch, heads, the block's queries, keys), for the weights that a fused kernel kept. It
// takes a whole backward pass for as many queries as a head's value has channels.
at::Tensor recover_kept_weights(const Qkv& inputs, const AttentionSettings& settings,
                                const DropoutBlock& block);

}  // namespace discosphere::detail
