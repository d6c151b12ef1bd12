// Convolution with a flat grid on a GPU. Fields are dense and channels last.
#pragma once

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/disco/plan.h>

namespace discosphere::detail::gpu {

struct FlatConv {
  const ConvPlan& plan;
  int64_t groups;
  at::Tensor input;
  at::Tensor weight;
};

// `bias` may be undefined.
void convolve_flat(const Call& call, const FlatConv& conv, const at::Tensor& bias, const at::Tensor& output);

// Each gradient is written if the layer's other tensor is defined.
void flat_gradients(const Call& call, const FlatConv& conv, const at::Tensor& grad_output,
                    const at::Tensor& grad_input, const at::Tensor& grad_weight);

}  // namespace discosphere::detail::gpu
