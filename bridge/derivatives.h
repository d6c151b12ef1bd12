// What an operator's Autograd kernel needs to record its derivatives. Such a kernel has three steps, like
// those that LibTorch generates for its own operators: call the operator below autograd, `set_backward` if a
// gradient is needed, and `set_tangent` if an input has a tangent.
//
// torch.func runs the kernel once for each nested transform. As long as both rules call only differentiable
// operators, they therefore compose in any order. torch::autograd::Function refuses all of that.
#pragma once

#include <discosphere/bridge/tensors.h>

#include <ATen/core/LegacyTypeDispatch.h>

#include <array>
#include <functional>
#include <vector>

namespace discosphere::detail {

// An absent tensor is an undefined one, throughout.
using Tensors = std::vector<at::Tensor>;

inline at::Tensor or_undefined(const OptionalTensor& tensor) { return tensor.value_or(at::Tensor()); }
inline OptionalTensor if_defined(const at::Tensor& tensor) {
  return tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}
inline at::Tensor only_if(bool wanted, const at::Tensor& tensor) { return wanted ? tensor : at::Tensor(); }
// An absent term counts as zero. The first one may be overwritten.
at::Tensor sum_of(const at::Tensor& first, const at::Tensor& second);

// A list of known length, for structured bindings.
template <size_t N, class List>
auto unpack(const List& list) {
  std::array<typename List::value_type, N> items;
  for (size_t i = 0; i < N; ++i) items[i] = list.at(i);
  return items;
}

template <class Call>
auto below_autograd(const Call& call) {
  const at::AutoDispatchBelowADInplaceOrView guard;
  return call();
}

// Reverse mode.

struct Backward {
  Tensors grads;  // one for each output; at least one is present
  Tensors saved;
  std::vector<bool> wanted;  // for each input
};

// Returns a gradient for each input. It runs without autocast, and its results get their inputs' strides.
using BackwardRule = std::function<Tensors(const Backward&)>;

struct Step {
  const char* name;  // of the outputs' grad_fn
  Tensors inputs;
  Tensors outputs;
  Tensors saved = {};                       // detach an output, or the step would own itself
  std::vector<c10::IValue> constants = {};  // all that the rule captures: compiled autograd caches by these
};

bool needs_gradient(at::TensorList inputs);
void set_backward(const Step& step, BackwardRule rule);

// For use outside an Autograd kernel: puts `rule` behind new tensors that ordinary operators computed, in
// each transform that records the first of them. It turns the gradients of all into that of the first.
// Tangents do not pass through it, so it may change only strides and rounding.
void adjust_gradient(const char* name, const Tensors& outputs, const BackwardRule& rule);

// Forward mode.

struct Dual {
  at::Tensor primal;
  at::Tensor tangent;
};

bool has_tangent(at::TensorList inputs);
Dual dual_of(const at::Tensor& input);
void set_tangent(const at::Tensor& output, const at::Tensor& tangent);

}  // namespace discosphere::detail
