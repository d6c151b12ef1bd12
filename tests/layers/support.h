// Checks on tensors and their derivatives.
#pragma once

#include "../support/expect.h"

#include <discosphere/discosphere.h>

#include <torch/csrc/autograd/autograd.h>

namespace support {

namespace ds = discosphere;
using at::Tensor;
using ds::Grid;
using Tensors = std::vector<Tensor>;
using Function = std::function<Tensor(const Tensors&)>;

testing::AssertionResult near(const Tensor& actual, const Tensor& expected, double tolerance);

Tensor random_field(int64_t batch, int64_t channels, const Grid& grid, at::ScalarType type = at::kDouble);

Tensors in_float64(const Tensors& tensors);

// The result and then its gradients, for the given gradient of the result.
Tensors with_gradients(const Function& function, const Tensors& inputs, const Tensor& grad);

// Two functions agree in value and in every gradient. The reference runs in float64.
void expect_same_function(const Function& function, const Function& reference, const Tensors& inputs,
                          double tolerance);

// Of two fields, the first agrees with the second except at the `reached` points, a (batch, points) mask.
// There it is not finite in some channel.
void expect_spoiled_only_at(const Tensor& reached, const Tensor& actual, const Tensor& clean,
                            double tolerance);

// By forward mode.
Tensor tangent_of(const Function& function, const Tensors& inputs, const Tensors& directions);

// Derivatives up to `order` agree with central differences along random directions, one input at a time, and
// forward mode agrees with them.
void expect_derivatives(const Function& function, const Tensors& inputs, int order);

template <class Layer>
std::string printed(const Layer& layer) {
  std::ostringstream text;
  text << layer;
  return text.str();
}

// All tensors of a safetensors file of float32.
std::map<std::string, Tensor> read_tensors(const std::string& path);

// The most memory that the process held during `work`, beyond what it held before.
size_t peak_memory_of(const std::function<void()>& work);

}  // namespace support
