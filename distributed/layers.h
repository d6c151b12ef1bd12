// The split layers as functions of one rank's blocks. All are collective. The C++ modules call them directly,
// and Python through operators. A mask broadcasts to the rank's block.
#pragma once

#include <discosphere/attention/torch/layer.h>
#include <discosphere/distributed/call.h>

namespace discosphere::detail {

at::Tensor split_conv(const OptionalTensor& mask, const at::Tensor& input, const at::Tensor& weight,
                      const OptionalTensor& bias, const SplitConvSettings& settings, const SplitCall& call);
at::Tensor split_attention(const OptionalTensor& mask, bool hides_query, const Qkv& fields,
                           const AttentionParameters& parameters, int64_t heads, double scale,
                           const SplitCall& call);
at::Tensor split_resample(const OptionalTensor& mask, const at::Tensor& input, const SplitCall& call);
at::Tensor split_fill(const at::Tensor& input, const at::Tensor& mask, const SplitCall& call);

}  // namespace discosphere::detail
