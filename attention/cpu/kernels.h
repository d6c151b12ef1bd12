// The CPU kernels of neighbourhood attention. All fields are Float32, or all Float64.
#pragma once

#include <discosphere/attention/plan.h>
#include <discosphere/support/field.h>

namespace discosphere::detail {

// Each head takes a contiguous block of the channels.
struct AttentionInputs {
  const AttentionPlan* plan;
  int64_t heads;
  double scale;
  ConstField query;
  ConstField key;
  ConstField value;
  const bool* valid = nullptr;  // [sample][key], if some are hidden
};

// `log_sum` has one channel per head: log Σ w · exp(score).
void attend(const AttentionInputs& inputs, Field output, Field log_sum, const Executor& executor);

struct AttentionGradients {
  ConstField grad_output;
  Field grad_query;
  Field grad_key;
  Field grad_value;  // may be grad_key, which then gets the sum
};

void attend_backward(const AttentionInputs& inputs, const AttentionGradients& gradients,
                     const Executor& executor);

// Each has the shape of its field.
struct AttentionTangents {
  ConstField query;
  ConstField key;
  ConstField value;
};

// The output's derivative along the tangents. Unlike the others, this kernel also takes global attention.
void attend_tangent(const AttentionInputs& inputs, const AttentionTangents& tangents, Field output_tangent,
                    const Executor& executor);

}  // namespace discosphere::detail
