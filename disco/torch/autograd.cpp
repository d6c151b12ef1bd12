// Derivatives of convolution. With B(g, x, w) = ⟨g, conv(x, w)⟩, which is linear in each argument, the layer
// and its two gradients are B's three partial derivatives. So each one's derivatives are the other two,
// to any order.
#include <discosphere/disco/torch/operators.h>

#include <discosphere/bridge/memory_layout.h>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using TensorPair = std::tuple<at::Tensor, at::Tensor>;

OptionalTensor only_if(bool wanted, const at::Tensor& tensor) {
  return wanted && tensor.defined() ? OptionalTensor(tensor) : std::nullopt;
}

// The arguments that have no derivative.
struct Settings {
  std::string spec;
  OptionalTensor table;
  int64_t groups;
  std::string algorithm;

  void save(AutogradContext* context) const {
    context->saved_data["settings"] = std::make_tuple(spec, table, groups, algorithm);
  }

  static Settings load(AutogradContext* context) {
    const auto& saved = context->saved_data["settings"].toTupleRef().elements();
    return {saved[0].toStringRef(), saved[1].toOptional<at::Tensor>(), saved[2].toInt(),
            saved[3].toStringRef()};
  }

  at::Tensor conv(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias = {}) const {
    // Going backward inside an autocast region must not change the types that the forward pass chose.
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return conv_operator(input, weight, bias, spec, table, groups, algorithm);
  }

  // A gradient that was not asked for is undefined.
  TensorPair gradients(const at::Tensor& grad, const OptionalTensor& input,
                       const OptionalTensor& weight) const {
    if (!input && !weight) return {};
    const auto [grad_input, grad_weight] =
        conv_backward_operator(grad, input, weight, spec, table, groups, algorithm);
    return {weight ? grad_input : at::Tensor(), input ? grad_weight : at::Tensor()};
  }
};

struct DiscoConv : torch::autograd::Function<DiscoConv> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                            const OptionalTensor& bias, const Settings& settings) {
    settings.save(context);
    context->saved_data["has_bias"] = present(bias);
    context->save_for_backward(
        {weight.requires_grad() ? input : at::Tensor(), input.requires_grad() ? weight : at::Tensor()});
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return settings.conv(input, weight, bias);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const auto [grad_input, grad_weight] =
        Settings::load(context).gradients(grads[0], only_if(context->needs_input_grad(1), saved[0]),
                                          only_if(context->needs_input_grad(0), saved[1]));
    const bool needs_bias = context->saved_data["has_bias"].toBool() && context->needs_input_grad(2);
    return {grad_input, grad_weight, needs_bias ? grads[0].sum({0, 2, 3}) : at::Tensor(), {}};
  }
};

struct DiscoConvGradients : torch::autograd::Function<DiscoConvGradients> {
  static variable_list forward(AutogradContext* context, const at::Tensor& grad, const OptionalTensor& input,
                               const OptionalTensor& weight, const Settings& settings) {
    settings.save(context);
    context->set_materialize_grads(false);
    context->save_for_backward({grad, input.value_or(at::Tensor()), weight.value_or(at::Tensor())});
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [grad_input, grad_weight] = conv_backward_operator(
        grad, input, weight, settings.spec, settings.table, settings.groups, settings.algorithm);
    return {grad_input, grad_weight};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const Settings settings = Settings::load(context);
    const variable_list saved = context->get_saved_variables();
    const at::Tensor& input = saved[1];
    const at::Tensor& weight = saved[2];
    const at::Tensor input_tangent = weight.defined() ? grads[0] : at::Tensor();
    const at::Tensor weight_tangent = input.defined() ? grads[1] : at::Tensor();

    at::Tensor of_grad;
    if (context->needs_input_grad(0)) {
      if (input_tangent.defined()) of_grad = settings.conv(input_tangent, weight);
      if (weight_tangent.defined()) {
        const at::Tensor term = settings.conv(input, weight_tangent);
        of_grad = of_grad.defined() ? of_grad.add(term) : term;
      }
    }
    // Autograd numbers only the tensors that are present.
    const bool needs_input = input.defined() && context->needs_input_grad(1);
    const bool needs_weight = weight.defined() && context->needs_input_grad(input.defined() ? 2 : 1);
    const auto [of_input, of_weight] = settings.gradients(saved[0], only_if(needs_weight, input_tangent),
                                                          only_if(needs_input, weight_tangent));
    return {of_grad, of_input, of_weight, {}};
  }
};

at::Tensor conv_autograd(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         std::string_view spec, const OptionalTensor& table, int64_t groups,
                         std::string_view algorithm) {
  check_floating(input, "input");
  check_floating(weight, "weight");
  return DiscoConv::apply(keeping_layout(input), keeping_layout(weight), bias,
                          Settings{std::string(spec), table, groups, std::string(algorithm)});
}

TensorPair conv_backward_autograd(const at::Tensor& grad_output, const OptionalTensor& input,
                                  const OptionalTensor& weight, std::string_view spec,
                                  const OptionalTensor& table, int64_t groups, std::string_view algorithm) {
  const variable_list results =
      DiscoConvGradients::apply(keeping_layout(grad_output), keeping_layout(input), keeping_layout(weight),
                                Settings{std::string(spec), table, groups, std::string(algorithm)});
  return {results[0], results[1]};
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, Autograd, library) {
  library.impl("disco_conv", conv_autograd);
  library.impl("disco_conv_backward", conv_backward_autograd);
}

}  // namespace discosphere::detail
