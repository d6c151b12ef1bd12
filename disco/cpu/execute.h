// A convolution and its gradients on plain views: turns a layer into passes and hands them to kernels.
#pragma once

#include <discosphere/disco/plan.h>

namespace discosphere::detail {

// Weights, bias and their gradients are dense and have the type of the sums. `bias` may be null.
void conv_forward(const ConvLayer& layer, ConstField input, const void* weight, const void* bias,
                  Field output, const Executor& executor);

// Either pair may be absent. The weight's gradient is added to what is there.
struct ConvGradients {
  const void* weight = nullptr;
  Field grad_input;

  ConstField input;
  void* grad_weight = nullptr;
};

void conv_backward(const ConvLayer& layer, ConstField grad_output, const ConvGradients& gradients,
                   const Executor& executor);

}  // namespace discosphere::detail
