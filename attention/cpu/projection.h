// Pointwise linear maps from one field to several, which read the field once.
#pragma once

#include <discosphere/support/executor.h>
#include <discosphere/support/field.h>

#include <span>

namespace discosphere::detail {

// `weight` is (all output channels, input channels). It, `bias` and their gradients are dense and have the
// type of the sums. `bias` may be null.
void project_fields(ConstField input, const void* weight, const void* bias, std::span<const Field> outputs,
                    const Executor& executor);

// The gradient of the input, and those of weight and bias together, may be absent.
struct ProjectionGradients {
  Field input;
  void* weight = nullptr;
  void* bias = nullptr;
};

void project_fields_backward(ConstField input, const void* weight, std::span<const ConstField> grads,
                             const ProjectionGradients& gradients, const Executor& executor);

}  // namespace discosphere::detail
