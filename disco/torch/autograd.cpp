// Derivatives of convolution. With B(g, x, w) = ⟨g, conv(x, w)⟩, which is linear in each argument, the layer
// and its two gradients are B's three partial derivatives. So each one's derivatives are the other two,
// to any order, and each one's tangent is two calls of itself.
#include <discosphere/disco/torch/operators.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/memory_layout.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

struct Gradients {
  at::Tensor input;
  at::Tensor weight;
};

// The arguments that have no derivative.
struct Settings {
  std::string spec;
  OptionalTensor table;  // the spec holds its digest
  int64_t groups;
  std::string algorithm;

  std::vector<c10::IValue> constants() const { return {spec, groups, algorithm}; }

  // A result is absent if one of its two factors is.
  at::Tensor conv(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias = {}) const {
    if (!input.defined() || !weight.defined()) return {};
    return conv_operator(input, weight, if_defined(bias), spec, table, groups, algorithm);
  }

  Gradients gradients(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
                      bool contiguous = false) const {
    if (!grad.defined() || (!input.defined() && !weight.defined())) return {};
    const auto [of_input, of_weight] = conv_backward_operator(grad, if_defined(input), if_defined(weight),
                                                              spec, table, groups, algorithm, contiguous);
    return {only_if(weight.defined(), of_input), only_if(input.defined(), of_weight)};
  }

  at::Tensor tangent(const Dual& input, const Dual& weight) const {
    return sum_of(conv(input.tangent, weight.primal), conv(input.primal, weight.tangent));
  }
};

at::Tensor conv_autograd(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         std::string_view spec, const OptionalTensor& table, int64_t groups,
                         std::string_view algorithm, bool contiguous) {
  at::Tensor output = below_autograd(
      [&] { return conv_operator(input, weight, bias, spec, table, groups, algorithm, contiguous); });
  const Tensors inputs{input, weight, or_undefined(bias)};
  if (!needs_gradient(inputs) && !has_tangent(inputs)) return output;

  const Settings settings{std::string(spec), table, groups, std::string(algorithm)};
  if (needs_gradient(inputs)) {
    const Tensors saved{only_if(weight.requires_grad(), input), only_if(input.requires_grad(), weight)};
    set_backward({"DiscoConvBackward", inputs, {output}, saved, settings.constants()},
                 [settings, from_planes = !has_channels_last(input)](const Backward& call) -> Tensors {
                   const auto [grad] = unpack<1>(call.grads);
                   const auto [x, w] = unpack<2>(call.saved);
                   const auto [for_input, for_weight, for_bias] = unpack<3>(call.wanted);
                   const Gradients of =
                       settings.gradients(grad, only_if(for_weight, x), only_if(for_input, w), from_planes);
                   return {of.input, of.weight, for_bias ? grad.sum({0, 2, 3}) : at::Tensor()};
                 });
  }
  if (has_tangent(inputs)) {
    const Dual x = dual_of(input);
    const Dual w = dual_of(weight);
    const at::Tensor offset = dual_of(or_undefined(bias)).tangent;
    const at::Tensor tangent =
        sum_of(settings.conv(x.tangent, w.primal, offset),
               settings.conv(x.primal, w.tangent, only_if(!x.tangent.defined(), offset)));
    set_tangent(output, tangent.defined() ? tangent : offset.unsqueeze(1).unsqueeze(2).expand_as(output));
  }
  return output;
}

std::tuple<at::Tensor, at::Tensor> conv_backward_autograd(const at::Tensor& grad_output,
                                                          const OptionalTensor& input,
                                                          const OptionalTensor& weight, std::string_view spec,
                                                          const OptionalTensor& table, int64_t groups,
                                                          std::string_view algorithm, bool contiguous) {
  const auto [grad_input, grad_weight] = below_autograd([&] {
    return conv_backward_operator(grad_output, input, weight, spec, table, groups, algorithm, contiguous);
  });
  const Tensors inputs{grad_output, or_undefined(input), or_undefined(weight)};
  if (!needs_gradient(inputs) && !has_tangent(inputs)) return {grad_input, grad_weight};

  const Settings settings{std::string(spec), table, groups, std::string(algorithm)};
  if (needs_gradient(inputs)) {
    set_backward(
        {"DiscoConvGradientsBackward", inputs, {grad_input, grad_weight}, inputs, settings.constants()},
        [settings](const Backward& call) -> Tensors {
          const auto [along_input, along_weight] = unpack<2>(call.grads);
          const auto [g, x, w] = unpack<3>(call.saved);
          const auto [for_grad, for_input, for_weight] = unpack<3>(call.wanted);
          const Gradients of =
              settings.gradients(g, only_if(for_weight, along_input), only_if(for_input, along_weight));
          return {for_grad ? settings.tangent({x, along_input}, {w, along_weight}) : at::Tensor(), of.input,
                  of.weight};
        });
  }
  if (has_tangent(inputs)) {
    const Dual g = dual_of(grad_output);
    const Dual x = dual_of(or_undefined(input));
    const Dual w = dual_of(or_undefined(weight));
    const Gradients first = settings.gradients(g.tangent, x.primal, w.primal);
    const Gradients second = settings.gradients(g.primal, x.tangent, w.tangent);
    set_tangent(grad_input, sum_of(first.input, second.input));
    set_tangent(grad_weight, sum_of(first.weight, second.weight));
  }
  return {grad_input, grad_weight};
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, Autograd, library) {
  library.impl("disco_conv", conv_autograd);
  library.impl("disco_conv_backward", conv_backward_autograd);
}

}  // namespace discosphere::detail
