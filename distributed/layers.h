// The split layers as functions of one rank's blocks. All are collective. The C++ modules call them directly,
// and Python through operators.
#pragma once

#include <discosphere/attention/torch/layer.h>
#include <discosphere/distributed/call.h>

namespace discosphere::detail {

at::Tensor split_conv(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                      const SplitConvSettings& settings, const SplitCall& call);
at::Tensor split_attention(const Qkv& fields, const AttentionParameters& parameters, int64_t heads,
                           double scale, const SplitCall& call);
at::Tensor split_resample(const at::Tensor& input, const SplitCall& call);

}  // namespace discosphere::detail
