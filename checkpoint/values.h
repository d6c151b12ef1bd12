// Whether a model's tensors can take a file's values. Python asks through an operator.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <vector>

namespace discosphere::detail {

// The two tensors have the same shape.
struct Assignment {
  std::string name;
  at::Tensor saved;  // on the CPU
  at::Tensor live;
  bool learned;  // a parameter, and not a buffer
};

// Throws std::invalid_argument unless, after all the copies, each live tensor would hold its saved values
// up to the rounding of its type.
void check_values(const std::vector<Assignment>& assignments);

}  // namespace discosphere::detail
