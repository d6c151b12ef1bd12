#include <discosphere/attention/torch/project.h>

#include <discosphere/attention/cpu/projection.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/threads.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/autograd_not_implemented_fallback.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;
using TensorTriple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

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

std::vector<c10::SymInt> output_shape(const at::Tensor& input, const c10::SymInt& width) {
  return {input.sym_size(0), width, input.sym_size(2), input.sym_size(3)};
}

}  // namespace

variable_list project_meta(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                           c10::SymIntArrayRef widths) {
  check_projection(input, weight, widths);
  check_bias(bias, weight);
  variable_list outputs;
  for (const c10::SymInt& width : widths)
    outputs.push_back(empty_field(output_shape(input, width), input.options()));
  return outputs;
}

TensorTriple project_backward_meta(at::TensorList grads, const at::Tensor& input, const at::Tensor& weight,
                                   bool for_input, bool for_parameters) {
  std::vector<c10::SymInt> widths;
  for (const at::Tensor& grad : grads) {
    check_same_type_and_device(grad, "a gradient", input, "input");
    TORCH_CHECK(grad.dim() == 4 && input.dim() == 4 &&
                    grad.sym_sizes() == c10::SymIntArrayRef(output_shape(input, grad.sym_size(1))),
                "a gradient has shape ", grad.sym_sizes(), "; expected the batch and grid of input, ",
                input.sym_sizes());
    widths.push_back(grad.sym_size(1));
  }
  check_projection(input, weight, widths);
  const auto empty = [&](bool wanted, c10::SymIntArrayRef shape) {
    return wanted ? at::empty_symint(shape, input.options()) : at::empty({0}, input.options());
  };
  return {for_input ? empty_field(input.sym_sizes(), input.options()) : empty(false, {}),
          empty(for_parameters, weight.sym_sizes()), empty(for_parameters, weight.sym_sizes().slice(0, 1))};
}

namespace {

variable_list project_cpu(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                          c10::SymIntArrayRef widths) {
  variable_list outputs = project_meta(input, weight, bias, widths);
  std::vector<Field> fields;
  for (const at::Tensor& output : outputs) fields.push_back(mutable_field_of(output));
  // The temporaries live until the call returns.
  project_fields(field_of(as_field(input)), as_sums(weight).const_data_ptr(),
                 present(bias) ? as_sums(*bias).const_data_ptr() : nullptr, fields, torch_executor());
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
  variable_list dense;
  std::vector<ConstField> fields;
  for (const at::Tensor& grad : grads) fields.push_back(field_of(dense.emplace_back(as_field(grad))));
  project_fields_backward(field_of(as_field(input)), as_sums(weight).const_data_ptr(), fields, gradients,
                          torch_executor());
  return {grad_input, weight_sums.to(input.scalar_type()), bias_sums.to(input.scalar_type())};
}

TensorTriple differentiable_gradients(const variable_list& grads, const at::Tensor& input,
                                      const at::Tensor& weight) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor grad = at::cat(grads, 1).permute({0, 2, 3, 1});
  const at::Tensor rows = grad.flatten(0, 2);
  return {grad.matmul(weight).permute({0, 3, 1, 2}), rows.t().mm(input.permute({0, 2, 3, 1}).flatten(0, 2)),
          rows.sum(0)};
}

struct Project : torch::autograd::Function<Project> {
  static variable_list forward(AutogradContext* context, const at::Tensor& input, const at::Tensor& weight,
                               const OptionalTensor& bias, c10::SymIntArrayRef widths) {
    context->save_for_backward({input, weight});
    context->saved_data["has_bias"] = present(bias);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return project_operator(input, weight, bias, widths);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    static const auto fused = find_operator<decltype(project_backward_cpu)>("discosphere::project_backward");
    const variable_list saved = context->get_saved_variables();
    const bool for_input = context->needs_input_grad(0);
    const bool for_weight = context->needs_input_grad(1);
    const bool for_bias = context->saved_data["has_bias"].toBool() && context->needs_input_grad(2);
    const auto [input, weight, bias] =
        at::GradMode::is_enabled() ? differentiable_gradients(grads, saved[0], saved[1])
                                   : fused.call(grads, saved[0], saved[1], for_input, for_weight || for_bias);
    return {for_input ? input : at::Tensor(),
            for_weight ? weight : at::Tensor(),
            for_bias ? bias : at::Tensor(),
            {}};
  }
};

variable_list project_autograd(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                               c10::SymIntArrayRef widths) {
  return Project::apply(keeping_layout(input), keeping_layout(weight), bias, widths);
}

variable_list project_autocast(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                               c10::SymIntArrayRef widths) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return project_operator(autocast(input), autocast(weight), autocast(bias), widths);
}

}  // namespace

variable_list project_operator(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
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
  library.impl("project", c10::DispatchKey::AutocastCPU, project_autocast);
  library.impl("project", c10::DispatchKey::AutocastCUDA, project_autocast);
  library.impl("project_backward", c10::kMeta, project_backward_meta);
  library.impl("project_backward", c10::kCPU, project_backward_cpu);
  library.impl("project_backward", c10::DispatchKey::Autograd,
               torch::autograd::autogradNotImplementedFallback());
}

}  // namespace discosphere::detail
