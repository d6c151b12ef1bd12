// A convolution that works on its own block while the halo travels.
#pragma once

#include <discosphere/distributed/call.h>

namespace discosphere::detail {

// For a split with overlapped windows, and arguments that are checked and have one type.
at::Tensor overlapped_conv(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                           const SplitConvSettings& settings, const SplitCall& call);

}  // namespace discosphere::detail
