#include <discosphere/attention/torch/project.h>

#include <discosphere/attention/cpu/projection.h>
#include <discosphere/attention/torch/operators.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/bridge/transforms.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

void check_projection(const at::Tensor& input, const at::Tensor& weight, c10::SymIntArrayRef widths) {
  check_floating(input, "input");
  check_same_type_and_device(weight, "weight", input, "input");
  c10::SymInt rows = 0;
  for (const c10::SymInt& width : widths) {
    TORCH_CHECK(width >= 1, "widths holds ", width, "; expected at least one channel for each output");
    rows += width;
  }
  TORCH_CHECK(input.dim() == 4 && input.sym_size(1) >= 1 && !widths.empty() && weight.dim() == 2 &&
                  weight.sym_size(0) == rows && weight.sym_size(1) == input.sym_size(1),
              "input has shape ", input.sym_sizes(), " and weight ", weight.sym_sizes(),
              "; expected (batch, channels, lat, lon) and (", rows, ", channels)");
}

void check_gradients(at::TensorList grads, const at::Tensor& input, const at::Tensor& weight) {
  std::vector<c10::SymInt> widths;
  for (const at::Tensor& grad : grads) {
    check_same_type_and_device(grad, "a gradient", input, "input");
    TORCH_CHECK(grad.dim() == 4 && input.dim() == 4 &&
                    grad.sym_sizes() == c10::SymIntArrayRef(shape_with_channels(input, grad.sym_size(1))),
                "a gradient has shape ", grad.sym_sizes(), "; expected the batch and grid of input, ",
                input.sym_sizes());
    widths.push_back(grad.sym_size(1));
  }
  check_projection(input, weight, widths);
}

}  // namespace

Tensors project_meta(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                     c10::SymIntArrayRef widths) {
  check_projection(input, weight, widths);
  check_bias(bias, weight);
  Tensors outputs;
  for (const c10::SymInt& width : widths)
    outputs.push_back(empty_field(shape_with_channels(input, width), input.options()));
  return outputs;
}

TensorTriple project_backward_meta(at::TensorList grads, const at::Tensor& input, const at::Tensor& weight,
                                   bool for_input, bool for_parameters) {
  check_gradients(grads, input, weight);
  const auto empty = [&](bool wanted, c10::SymIntArrayRef shape) {
    return wanted ? at::empty_symint(shape, input.options()) : at::empty({0}, input.options());
  };
  return {for_input ? empty_field_like(input) : empty(false, {}), empty(for_parameters, weight.sym_sizes()),
          empty(for_parameters, weight.sym_sizes().slice(0, 1))};
}

namespace {

Tensors project_cpu(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    c10::SymIntArrayRef widths) {
  Tensors outputs = project_meta(input, weight, bias, widths);
  std::vector<Field> fields;
  for (const at::Tensor& output : outputs) fields.push_back(mutable_field_of(output));
  // The temporaries live until the call returns.
  project_fields(field_of(as_field(input)), as_sums(weight).const_data_ptr(),
                 present(bias) ? as_sums(*bias).const_data_ptr() : nullptr, fields, flushing_executor());
  return outputs;
}

TensorTriple project_backward_cpu(at::TensorList grads, const at::Tensor& input, const at::Tensor& weight,
                                  bool for_input, bool for_parameters) {
  const auto [grad_input, grad_weight, grad_bias] =
      project_backward_meta(grads, input, weight, for_input, for_parameters);
  const at::Tensor weight_sums = as_sums(grad_weight.zero_());
  const at::Tensor bias_sums = as_sums(grad_bias.zero_());
  ProjectionGradients gradients;
  if (for_input) gradients.input = mutable_field_of(grad_input);
  if (for_parameters) {
    gradients.weight = weight_sums.mutable_data_ptr();
    gradients.bias = bias_sums.mutable_data_ptr();
  }
  Tensors dense;
  std::vector<ConstField> fields;
  for (const at::Tensor& grad : grads) fields.push_back(field_of(dense.emplace_back(as_field(grad))));
  project_fields_backward(field_of(as_field(input)), as_sums(weight).const_data_ptr(), fields, gradients,
                          flushing_executor());
  return {grad_input, weight_sums.to(input.scalar_type()), bias_sums.to(input.scalar_type())};
}

TensorTriple project_backward_operator(at::TensorList grads, const at::Tensor& input,
                                       const at::Tensor& weight, bool for_input, bool for_parameters) {
  static const auto handle =
      find_operator<decltype(project_backward_operator)>("discosphere::project_backward");
  return handle.call(grads, input, weight, for_input, for_parameters);
}

// The two operators as matrix products, which LibTorch can differentiate, and map over weights.
Tensors project_by_products(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                            c10::SymIntArrayRef widths) {
  check_projection(input, weight, widths);
  check_bias(bias, weight);
  const at::Tensor points = input.permute({0, 2, 3, 1});
  Tensors outputs;
  c10::SymInt first = 0;
  for (const c10::SymInt& width : widths) {
    const at::Tensor product = points.matmul(weight.narrow_symint(0, first, width).t());
    outputs.push_back(
        (present(bias) ? product.add(bias->narrow_symint(0, first, width)) : product).permute({0, 3, 1, 2}));
    first += width;
  }
  return outputs;
}

TensorTriple gradients_by_products(at::TensorList grads, const at::Tensor& input, const at::Tensor& weight,
                                   bool for_input, bool for_parameters) {
  check_gradients(grads, input, weight);
  Tensors parts;
  for (const at::Tensor& grad : grads) parts.push_back(grad.permute({0, 2, 3, 1}));
  const at::Tensor grad =
      parts.size() == 1 ? parts.front() : at::cat(parts, 3);  // (batch, lat, lon, channels)
  const at::Tensor rows = grad.flatten(0, 2);
  const auto empty = [&] { return at::empty({0}, input.options()); };
  return {for_input ? grad.matmul(weight).permute({0, 3, 1, 2}) : empty(),
          for_parameters ? rows.t().mm(input.permute({0, 2, 3, 1}).flatten(0, 2)) : empty(),
          for_parameters ? rows.sum(0) : empty()};
}

Tensors project_gradients(c10::SymIntArrayRef widths, const Backward& call) {
  const auto [input, weight] = unpack<2>(call.saved);
  const auto [for_input, for_weight, for_bias] = unpack<3>(call.wanted);
  Tensors grads = call.grads;
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined())
      grads[i] = at::zeros_symint(shape_with_channels(input, widths[i]), input.options());
  }
  // Chosen here, where the transforms still see that autocast is off.
  const auto gradients = in_transform() ? gradients_by_products : project_backward_operator;
  const auto [of_input, of_weight, of_bias] =
      gradients(grads, input, weight, for_input, for_weight || for_bias);
  return {of_input, of_weight, of_bias};
}

Tensors project_tangents(const Dual& input, const Dual& weight, const at::Tensor& offset,
                         c10::SymIntArrayRef widths) {
  if (!input.tangent.defined()) {
    const at::Tensor moved =
        weight.tangent.defined() ? weight.tangent : weight.primal.new_zeros_symint(weight.primal.sym_sizes());
    return project_operator(input.primal, moved, if_defined(offset), widths);
  }
  Tensors tangents = project_operator(input.tangent, weight.primal, if_defined(offset), widths);
  if (weight.tangent.defined()) {
    const Tensors more = project_operator(input.primal, weight.tangent, std::nullopt, widths);
    for (size_t i = 0; i < more.size(); ++i) tangents[i] = sum_of(tangents[i], more[i]);
  }
  return tangents;
}

Tensors project_autograd(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         c10::SymIntArrayRef widths) {
  Tensors outputs = below_autograd([&] { return project_operator(input, weight, bias, widths); });
  const Tensors inputs{input, weight, or_undefined(bias)};
  if (needs_gradient(inputs)) {
    set_backward({"ProjectBackward", inputs, outputs, {input, weight}, {widths}},
                 [widths = widths.vec()](const Backward& call) { return project_gradients(widths, call); });
  }
  if (has_tangent(inputs)) {
    const Tensors tangents =
        project_tangents(dual_of(input), dual_of(weight), dual_of(or_undefined(bias)).tangent, widths);
    for (size_t i = 0; i < outputs.size(); ++i) set_tangent(outputs[i], tangents[i]);
  }
  return outputs;
}

TensorTriple project_backward_autograd(at::TensorList grads, const at::Tensor& input,
                                       const at::Tensor& weight, bool for_input, bool for_parameters) {
  Tensors inputs = grads.vec();
  inputs.insert(inputs.end(), {input, weight});
  if (needs_gradient(inputs) || has_tangent(inputs))
    return gradients_by_products(grads, input, weight, for_input, for_parameters);
  return below_autograd(
      [&] { return project_backward_operator(grads, input, weight, for_input, for_parameters); });
}

Tensors project_batched(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                        c10::SymIntArrayRef widths) {
  if (Vmap().maps({weight, or_undefined(bias)})) {
    // Batching comes before autocast, so the products would never meet project_autocast.
    if (!autocasts(input)) return project_by_products(input, weight, bias, widths);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    return project_by_products(autocast(input), autocast(weight), autocast(bias), widths);
  }
  const Vmap vmap;
  if (!vmap.maps(input)) return project_operator(input, weight, bias, widths);
  Tensors outputs = project_operator(vmap.in_rows(input), weight, bias, widths);
  for (at::Tensor& output : outputs) output = vmap.from_rows(output);
  return outputs;
}

Tensors project_autocast(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         c10::SymIntArrayRef widths) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return project_operator(autocast(input), autocast(weight), autocast(bias), widths);
}

}  // namespace

Tensors project_operator(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         c10::SymIntArrayRef widths) {
  static const auto handle = find_operator<decltype(project_operator)>("discosphere::project");
  return handle.call(input, weight, bias, widths);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("project(Tensor input, Tensor weight, Tensor? bias, SymInt[] widths) -> Tensor[]",
              {at::Tag::pt2_compliant_tag});
  library.def(
      "project_backward(Tensor[] grads, Tensor input, Tensor weight, bool for_input, bool for_parameters) -> "
      "(Tensor, Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  library.impl("project", c10::kMeta, project_meta);
  library.impl("project", c10::kCPU, project_cpu);
  library.impl("project", c10::DispatchKey::Autograd, project_autograd);
  library.impl("project", c10::DispatchKey::FuncTorchBatched, project_batched);
  library.impl("project", c10::DispatchKey::AutocastCPU, project_autocast);
  library.impl("project", c10::DispatchKey::AutocastCUDA, project_autocast);
  library.impl("project_backward", c10::kMeta, project_backward_meta);
  library.impl("project_backward", c10::kCPU, project_backward_cpu);
  library.impl("project_backward", c10::DispatchKey::Autograd, project_backward_autograd);
  library.impl("project_backward", c10::DispatchKey::FuncTorchBatched, gradients_by_products);
}

}  // namespace discosphere::detail
