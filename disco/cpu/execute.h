// A convolution and its gradients on plain views: turns a layer into passes and hands them to kernels.
#pragma once

#include <discosphere/disco/plan.h>

namespace discosphere::detail {

struct CpuConv {
  const ConvPlan& plan;
  int64_t groups;
  const Schedule* schedule;                    // null if a grid is flat
  BFloat16Product bfloat16_product = nullptr;  // if set, tiles of float32 sums are mixed with it
  // Each thread sums a weight gradient of its own. Beyond this for all together, they work on a slice at a
  // time.
  int64_t most_gradient_bytes = int64_t{256} << 20;
};

// Weights, bias and their gradients are dense and have the type of the sums. `bias` may be null.
void conv_forward(const CpuConv& conv, ConstField input, const void* weight, const void* bias, Field output,
                  const Executor& executor);

// Either pair may be absent. The weight's gradient is added to what is there.
struct ConvGradients {
  const void* weight = nullptr;
  Field grad_input;

  ConstField input;
  void* grad_weight = nullptr;
};

void conv_backward(const CpuConv& conv, ConstField grad_output, const ConvGradients& gradients,
                   const Executor& executor);

}  // namespace discosphere::detail
