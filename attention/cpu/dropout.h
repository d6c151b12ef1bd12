// Global attention with dropout, on the CPU. All fields are Float32, or all Float64.
#pragma once

#include <discosphere/attention/cpu/kernels.h>

namespace discosphere::detail {

struct Dropout {
  double rate;
  std::span<const int64_t> seeds;  // each for an equal share of the samples
  const void* log_areas;           // [sample][key], in the fields' type. These hide keys too.
};

void attend_with_dropout(const AttentionInputs& inputs, const Dropout& dropout, Field output, Field log_sum,
                         const Executor& executor);

// Relies on the forward pass's results. The three gradients are three fields.
void attend_backward_with_dropout(const AttentionInputs& inputs, const Dropout& dropout, ConstField output,
                                  ConstField log_sum, const AttentionGradients& gradients,
                                  const Executor& executor);

}  // namespace discosphere::detail
