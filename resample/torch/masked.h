// Pooling and resampling under a mask: the mean over the valid points, with the usual weights.
#pragma once

#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/torch/operators.h>

namespace discosphere::detail {

// The layers of operators.h, with a mask or none.
at::Tensor masked_resample_layer(const OptionalTensor& mask, const at::Tensor& input, std::string_view spec);
at::Tensor masked_avg_pool_layer(const OptionalTensor& mask, const at::Tensor& input, std::string_view spec);

// Resamples under a checked mask, given any way to resample without one, such as resample_stack.
at::Tensor resample_valid(const at::Tensor& input, const at::Tensor& mask, const InterpolationPlan& plan,
                          c10::function_ref<at::Tensor(const at::Tensor&, bool angles)> resample);

}  // namespace discosphere::detail
