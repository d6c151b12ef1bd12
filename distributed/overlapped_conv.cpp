// A convolution is linear in its input: it is the sum of what the rank's own rings give, which needs nobody,
// and what each halo adds to the few rings beside it. So the block is never copied to make room for a halo.
#include <discosphere/distributed/overlapped_conv.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/disco/torch/operators.h>

#include <torch/csrc/autograd/custom_function.h>

namespace discosphere::detail {
namespace {

struct OverlappedPasses {
  using Gradients = std::tuple<at::Tensor, at::Tensor>;

  SplitConvSettings settings;
  SplitCall call;

  const Layout& layout() const { return call.split->layout; }
  std::span<const Split::Window> edges() const { return std::span(call.split->overlapped).subspan(1); }
  const std::string& own_spec() const { return call.split->overlapped[0].plan->json; }
  Patch halo_of(const Split::Window& edge) const { return {edge.rings.in, layout().in.longitudes}; }
  at::Tensor beside(const Split::Window& edge, const at::Tensor& output) const {
    return PlacedField{output, layout().out}.view({edge.rings.out, layout().out.longitudes});
  }

  at::Tensor conv(const std::string& spec, const at::Tensor& input, const at::Tensor& weight,
                  const OptionalTensor& bias) const {
    return conv_operator(input, weight, bias, spec, settings.table, settings.groups, settings.algorithm);
  }

  // Each gradient is computed if the other tensor is defined.
  Gradients gradients(const std::string& spec, const at::Tensor& grad, const at::Tensor& input,
                      const at::Tensor& weight) const {
    return conv_backward_operator(grad, if_defined(input), if_defined(weight), spec, settings.table,
                                  settings.groups, settings.algorithm);
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                     std::vector<PlacedField>& halos) const {
    const PlacedField own{input, layout().in};
    Transfer transfer(call.mesh.polar, layout().halo, {&own, 1}, input);
    at::Tensor output = conv(own_spec(), input, weight, bias);
    for (const Split::Window& edge : edges()) halos.push_back(field_like(input, halo_of(edge)));
    transfer.finish(halos);
    for (size_t i = 0; i < halos.size(); ++i)
      beside(edges()[i], output).add_(conv(edges()[i].plan->json, halos[i].values, weight, std::nullopt));
    return output;
  }

  // The halos come first, so that their gradients travel home during the rest.
  Gradients backward(const at::Tensor& grad, const at::Tensor& input, const at::Tensor& weight,
                     at::TensorList halos) const {
    std::vector<PlacedField> of_halos;
    std::vector<at::Tensor> weight_shares;
    for (size_t i = 0; i < edges().size(); ++i) {
      const auto [of_halo, of_weight] = gradients(edges()[i].plan->json, beside(edges()[i], grad),
                                                  only_if(input.defined(), halos[i]), weight);
      of_halos.push_back({of_halo, halo_of(edges()[i])});
      weight_shares.push_back(of_weight);
    }
    std::optional<Transfer> transfer;
    if (weight.defined()) {
      const at::Tensor like = grad.new_empty({grad.size(0), weight.size(1) * settings.groups, 0, 0});
      transfer.emplace(call.mesh.polar, layout().halo.reversed(), of_halos, like);
    }
    const auto [of_input, of_weight] = gradients(own_spec(), grad, input, weight);
    for (const at::Tensor& share : weight_shares) of_weight.add_(share);
    const PlacedField own{of_input, layout().in};
    if (transfer) transfer->finish({&own, 1});
    return {of_input, of_weight};
  }

  // The same from differentiable steps, on the block joined with its halos.
  Gradients differentiable_backward(const at::Tensor& grad, const at::Tensor& input,
                                    const at::Tensor& weight) const {
    const Group& group = call.mesh.polar;
    const auto [of_joined, of_weight] = gradients(
        call.split->own->json, grad, input.defined() ? regroup(input, group, layout().halo) : input, weight);
    return {weight.defined() ? regroup(of_joined, group, layout().halo.reversed()) : of_joined, of_weight};
  }
};

struct OverlappedConv : torch::autograd::Function<OverlappedConv> {
  using Context = torch::autograd::AutogradContext;

  static at::Tensor forward(Context* context, const at::Tensor& input, const at::Tensor& weight,
                            const OptionalTensor& bias, const OverlappedPasses& passes) {
    std::vector<PlacedField> halos;
    at::Tensor output = passes.forward(input, weight, bias, halos);
    Tensors saved{only_if(weight.requires_grad(), input), only_if(input.requires_grad(), weight)};
    for (const PlacedField& halo : halos) saved.push_back(only_if(weight.requires_grad(), halo.values));
    context->save_for_backward(saved);
    context->saved_data["passes"] = Kept<OverlappedPasses>::wrap(passes);
    context->saved_data["has_bias"] = present(bias);
    return output;
  }

  static Tensors backward(Context* context, const Tensors& grads) {
    const OverlappedPasses& passes = Kept<OverlappedPasses>::in(context->saved_data["passes"]);
    const Tensors saved = context->get_saved_variables();
    const at::Tensor input = only_if(context->needs_input_grad(1), saved[0]);
    const at::Tensor weight = only_if(context->needs_input_grad(0), saved[1]);
    const auto [of_input, of_weight] =
        at::GradMode::is_enabled() ? passes.differentiable_backward(grads[0], input, weight)
                                   : passes.backward(grads[0], input, weight, at::TensorList(saved).slice(2));
    const bool needs_bias = context->saved_data["has_bias"].toBool() && context->needs_input_grad(2);
    return {only_if(weight.defined(), of_input),
            only_if(input.defined(), of_weight),
            needs_bias ? grads[0].sum({0, 2, 3}) : at::Tensor(),
            {}};
  }
};

}  // namespace

at::Tensor overlapped_conv(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                           const SplitConvSettings& settings, const SplitCall& call) {
  return OverlappedConv::apply(input, weight, bias, OverlappedPasses{settings, call});
}

}  // namespace discosphere::detail
