// The registered operators of this folder.
#pragma once

#include <discosphere/bridge/tensors.h>
#include <discosphere/harmonics/plan.h>
#include <discosphere/harmonics/sht.h>

namespace discosphere::detail {

// With its functions computed.
std::shared_ptr<const HarmonicPlan> transform_plan(const SHTOptions& options, bool inverse, bool vector);

// The layer. It reshapes an input with any leading axes for the operator below.
at::Tensor sht_layer(const at::Tensor& input, std::string_view spec, bool contiguous);

// The spec's transform or its adjoint, between a field (batch, channels, components · rows, columns) and
// coefficients (batch, channels, components · lmax, mmax).
at::Tensor harmonics_operator(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous);
// Checks the arguments and allocates the result.
at::Tensor harmonics_meta(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous);

// Contiguous or else channels last, whichever is nearer to the tensor's own strides.
at::Tensor in_either_layout(const at::Tensor& tensor);

// Views of such a tensor, which may be complex, for the kernels.
ConstField transform_source(const at::Tensor& tensor);
Field transform_target(const at::Tensor& tensor);

// What a spectral convolution does to its coefficients: adds bias · integral if there are those, and mixes
// the channels of each degree.
at::Tensor filter_layer(const at::Tensor& coefficients, const at::Tensor& weight, const OptionalTensor& bias,
                        const OptionalTensor& integral);

}  // namespace discosphere::detail
