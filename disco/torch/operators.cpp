#include <discosphere/disco/torch/operators.h>

#include <discosphere/bridge/threads.h>
#include <discosphere/disco/cpu/execute.h>

#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

using TensorPair = std::tuple<at::Tensor, at::Tensor>;

void check_groups(const c10::SymInt& channels, const char* name, int64_t groups) {
  TORCH_CHECK(groups >= 1 && channels % groups == 0, "groups is ", groups,
              "; expected a positive divisor of the ", channels, " channels of ", name);
}

void check_weight(const at::Tensor& weight, int64_t functions, int64_t groups) {
  TORCH_CHECK(weight.dim() == 3 && weight.sym_size(0) >= 1 && weight.sym_size(1) >= 1 &&
                  weight.sym_size(2) == functions,
              "weight has shape ", weight.sym_sizes(), "; expected (out_channels, in_channels / groups, ",
              functions, ")");
  check_groups(weight.sym_size(0), "the output", groups);
}

void check_channels(const at::Tensor& tensor, const char* name, const c10::SymInt& expected,
                    const at::Tensor& weight, int64_t groups) {
  TORCH_CHECK(tensor.sym_size(1) == expected, name, " has ", tensor.sym_size(1), " channels; expected ",
              expected, " for a weight of shape ", weight.sym_sizes(), " and groups = ", groups);
}

}  // namespace

at::Tensor conv_meta(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                     std::string_view spec, const OptionalTensor& /*table*/, int64_t groups,
                     std::string_view algorithm) {
  const auto plan = plan_of_json<ConvPlan>(spec);
  const ConvSpec& geometry = plan->spec;
  check_algorithm(geometry, algorithm_named(algorithm));
  const int64_t functions = geometry.options.basis.size();
  check_field(input, "input", geometry.in().nlat, geometry.in().nlon);
  check_same_type_and_device(weight, "weight", input, "input");
  check_weight(weight, functions, groups);
  check_channels(input, "input", weight.sym_size(1) * groups, weight, groups);
  check_bias(bias, weight);
  return empty_field({input.sym_size(0), weight.sym_size(0), geometry.out().nlat, geometry.out().nlon},
                     input.options());
}

TensorPair conv_backward_meta(const at::Tensor& grad_output, const OptionalTensor& input,
                              const OptionalTensor& weight, std::string_view spec,
                              const OptionalTensor& /*table*/, int64_t groups, std::string_view algorithm) {
  const auto plan = plan_of_json<ConvPlan>(spec);
  const ConvSpec& geometry = plan->spec;
  check_algorithm(geometry, algorithm_named(algorithm));
  const int64_t functions = geometry.options.basis.size();
  check_field(grad_output, "grad_output", geometry.out().nlat, geometry.out().nlon);
  check_groups(grad_output.sym_size(1), "grad_output", groups);
  const c10::SymInt batch = grad_output.sym_size(0);
  at::Tensor grad_input = at::empty({0}, grad_output.options());
  at::Tensor grad_weight = at::empty({0}, grad_output.options());
  if (present(weight)) {
    check_same_type_and_device(*weight, "weight", grad_output, "grad_output");
    check_weight(*weight, functions, groups);
    check_channels(grad_output, "grad_output", weight->sym_size(0), *weight, groups);
    grad_input = empty_field({batch, weight->sym_size(1) * groups, geometry.in().nlat, geometry.in().nlon},
                             grad_output.options());
  }
  if (present(input)) {
    check_field(*input, "input", geometry.in().nlat, geometry.in().nlon);
    check_same_type_and_device(*input, "input", grad_output, "grad_output");
    check_groups(input->sym_size(1), "input", groups);
    TORCH_CHECK(input->sym_size(0) == batch, "input has a batch of ", input->sym_size(0), "; expected ",
                batch, ", as in grad_output");
    if (present(weight)) check_channels(*input, "input", grad_input.sym_size(1), *weight, groups);
    grad_weight = at::empty_symint({grad_output.sym_size(1), input->sym_size(1) / groups, functions},
                                   grad_output.options());
  }
  return {grad_input, grad_weight};
}

std::shared_ptr<const ConvPlan> conv_plan(std::string_view spec, const OptionalTensor& table) {
  if (!present(table)) return ConvPlan::of(spec);
  TORCH_CHECK(table->is_cpu() && table->scalar_type() == at::kDouble && table->is_contiguous(), "table is ",
              table->toString(), "; expected the layer's own contiguous float64 tensor on the CPU");
  return ConvPlan::of(spec, {table->const_data_ptr<double>(), static_cast<size_t>(table->numel())});
}

namespace {

CpuConv layer_of(const ConvPlan& plan, int64_t in_channels, int64_t out_channels, int64_t groups,
                 std::string_view algorithm) {
  if (plan.spec.is_flat()) return {plan, groups, nullptr};
  return {plan, groups,
          &plan.schedule(checked_mixing(in_channels, out_channels, groups), algorithm_named(algorithm))};
}

at::Tensor conv_cpu(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    std::string_view spec, const OptionalTensor& table, int64_t groups,
                    std::string_view algorithm) {
  at::Tensor output = conv_meta(input, weight, bias, spec, table, groups, algorithm);
  if (output.numel() == 0) return output;
  const at::Tensor dense_input = as_field(input);
  const at::Tensor dense_weight = as_sums(weight);
  const at::Tensor dense_bias = present(bias) ? as_sums(*bias) : at::Tensor();
  const auto plan = conv_plan(spec, table);
  conv_forward(layer_of(*plan, input.size(1), output.size(1), groups, algorithm), field_of(dense_input),
               dense_weight.const_data_ptr(), present(bias) ? dense_bias.const_data_ptr() : nullptr,
               mutable_field_of(output), torch_executor());
  return output;
}

TensorPair conv_backward_cpu(const at::Tensor& grad_output, const OptionalTensor& input,
                             const OptionalTensor& weight, std::string_view spec, const OptionalTensor& table,
                             int64_t groups, std::string_view algorithm) {
  auto [grad_input, grad_weight] =
      conv_backward_meta(grad_output, input, weight, spec, table, groups, algorithm);
  const at::Tensor weight_sums = as_sums(grad_weight.zero_());
  if (grad_output.numel() > 0 && (present(input) || present(weight))) {
    const at::Tensor dense_grad = as_field(grad_output);
    const at::Tensor dense_input = present(input) ? as_field(*input) : at::Tensor();
    const at::Tensor dense_weight = present(weight) ? as_sums(*weight) : at::Tensor();
    ConvGradients gradients;
    if (present(weight)) {
      gradients.weight = dense_weight.const_data_ptr();
      gradients.grad_input = mutable_field_of(grad_input);
    }
    if (present(input)) {
      gradients.input = field_of(dense_input);
      gradients.grad_weight = weight_sums.mutable_data_ptr();
    }
    const auto plan = conv_plan(spec, table);
    const int64_t in_channels = (present(input) ? *input : grad_input).size(1);
    conv_backward(layer_of(*plan, in_channels, grad_output.size(1), groups, algorithm), field_of(dense_grad),
                  gradients, torch_executor());
  }
  return {grad_input, weight_sums.to(grad_output.scalar_type())};
}

at::Tensor conv_autocast(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         std::string_view spec, const OptionalTensor& table, int64_t groups,
                         std::string_view algorithm) {
  const bool casts =
      autocasts(input);  // a stored table leads here under the CPU's autocast, whatever the device
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (!casts) return conv_operator(input, weight, bias, spec, table, groups, algorithm);
  return conv_operator(autocast(input), autocast(weight), autocast(bias), spec, table, groups, algorithm);
}

}  // namespace

at::Tensor conv_operator(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         std::string_view spec, const OptionalTensor& table, int64_t groups,
                         std::string_view algorithm) {
  static const auto handle = find_operator<decltype(conv_operator)>("discosphere::disco_conv");
  return handle.call(input, weight, bias, spec, table, groups, algorithm);
}

TensorPair conv_backward_operator(const at::Tensor& grad_output, const OptionalTensor& input,
                                  const OptionalTensor& weight, std::string_view spec,
                                  const OptionalTensor& table, int64_t groups, std::string_view algorithm) {
  static const auto handle =
      find_operator<decltype(conv_backward_operator)>("discosphere::disco_conv_backward");
  return handle.call(grad_output, input, weight, spec, table, groups, algorithm);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def(
      "disco_conv(Tensor input, Tensor weight, Tensor? bias, str spec, Tensor? table, int groups, str "
      "algorithm) "
      "-> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "disco_conv_backward(Tensor grad_output, Tensor? input, Tensor? weight, str spec, Tensor? table, int "
      "groups, "
      "str algorithm) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  library.impl("disco_conv", c10::kMeta, conv_meta);
  library.impl("disco_conv", c10::kCPU, conv_cpu);
  library.impl("disco_conv", c10::DispatchKey::AutocastCPU, conv_autocast);
  library.impl("disco_conv", c10::DispatchKey::AutocastCUDA, conv_autocast);
  library.impl("disco_conv_backward", c10::kMeta, conv_backward_meta);
  library.impl("disco_conv_backward", c10::kCPU, conv_backward_cpu);
}

}  // namespace discosphere::detail
