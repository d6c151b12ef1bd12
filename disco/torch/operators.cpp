#include <discosphere/disco/torch/operators.h>

#include <discosphere/bridge/bfloat16_product.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/disco/cpu/execute.h>

#include <ATen/ops/empty.h>
#include <c10/util/strides.h>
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
                     std::string_view algorithm, bool contiguous) {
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
                     input.options(), contiguous);
}

TensorPair conv_backward_meta(const at::Tensor& grad_output, const OptionalTensor& input,
                              const OptionalTensor& weight, std::string_view spec,
                              const OptionalTensor& /*table*/, int64_t groups, std::string_view algorithm,
                              bool contiguous) {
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
                             grad_output.options(), contiguous);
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

at::Tensor contiguous_if(bool contiguous, const at::Tensor& field) {
  if (!contiguous || field.dim() != 4) return field;
  return with_strides(field, c10::fromIntArrayRefSlow(c10::contiguous_strides(field.sizes())));
}

std::shared_ptr<const ConvPlan> conv_plan(std::string_view spec, const OptionalTensor& table) {
  if (!present(table)) return ConvPlan::of(spec);
  TORCH_CHECK(table->is_cpu() && table->scalar_type() == at::kDouble && table->is_contiguous(), "table is ",
              table->toString(), "; expected the layer's own contiguous float64 tensor on the CPU");
  return ConvPlan::of(spec, {table->const_data_ptr<double>(), static_cast<size_t>(table->numel())});
}

BFloat16Product bfloat16_product_for(const Mixing& mixing) {
  // Narrower groups would spend more on rounding their factors than the faster product saves.
  constexpr int64_t kFewestChannels = 128;
  return std::min(mixing.sources, mixing.targets) >= kFewestChannels ? processors_bfloat16_product()
                                                                     : nullptr;
}

namespace {

CpuConv layer_of(const ConvPlan& plan, const Mixing& mixing, std::string_view algorithm,
                 const at::Tensor& source) {
  if (plan.spec.is_flat()) return {plan, mixing.groups, nullptr};
  const BFloat16Product product =
      source.scalar_type() == at::kBFloat16 ? bfloat16_product_for(mixing) : nullptr;
  return {plan, mixing.groups, &plan.schedule(mixing, algorithm_named(algorithm), product != nullptr),
          product};
}

// The kernels for regular grids also read and write contiguous fields, which have a plane for each channel.
bool takes_planes(std::string_view spec) { return !plan_of_json<ConvPlan>(spec)->spec.is_flat(); }

at::Tensor dense(const at::Tensor& tensor, bool takes_planes) {
  return takes_planes && tensor.is_contiguous() ? tensor : as_field(tensor);
}

template <class AnyField>
AnyField in_layout_of(const at::Tensor& tensor, AnyField field) {
  field.in_planes = !tensor.is_contiguous(at::MemoryFormat::ChannelsLast);
  return field;
}

ConstField view_of(const at::Tensor& tensor) { return in_layout_of(tensor, field_of(tensor)); }
Field mutable_view_of(const at::Tensor& tensor) { return in_layout_of(tensor, mutable_field_of(tensor)); }

at::Tensor conv_cpu(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    std::string_view spec, const OptionalTensor& table, int64_t groups,
                    std::string_view algorithm, bool contiguous) {
  const bool planes = takes_planes(spec);
  const at::Tensor output =
      conv_meta(input, weight, bias, spec, table, groups, algorithm, contiguous && planes);
  if (output.numel() > 0) {
    const at::Tensor dense_input = dense(input, planes);
    const at::Tensor dense_weight = as_sums(weight);
    const at::Tensor dense_bias = present(bias) ? as_sums(*bias) : at::Tensor();
    const auto plan = conv_plan(spec, table);
    conv_forward(layer_of(*plan, checked_mixing(input.size(1), output.size(1), groups), algorithm, input),
                 view_of(dense_input), dense_weight.const_data_ptr(),
                 present(bias) ? dense_bias.const_data_ptr() : nullptr, mutable_view_of(output),
                 flushing_executor());
  }
  return contiguous_if(contiguous && !planes, output);
}

TensorPair conv_backward_cpu(const at::Tensor& grad_output, const OptionalTensor& input,
                             const OptionalTensor& weight, std::string_view spec, const OptionalTensor& table,
                             int64_t groups, std::string_view algorithm, bool contiguous) {
  const bool planes = takes_planes(spec);
  auto [grad_input, grad_weight] =
      conv_backward_meta(grad_output, input, weight, spec, table, groups, algorithm, contiguous && planes);
  const at::Tensor weight_sums = as_sums(grad_weight.zero_());
  if (grad_output.numel() > 0 && (present(input) || present(weight))) {
    const at::Tensor dense_grad = dense(grad_output, planes);
    const at::Tensor dense_input = present(input) ? dense(*input, planes) : at::Tensor();
    const at::Tensor dense_weight = present(weight) ? as_sums(*weight) : at::Tensor();
    ConvGradients gradients;
    if (present(weight)) {
      gradients.weight = dense_weight.const_data_ptr();
      gradients.grad_input = mutable_view_of(grad_input);
    }
    if (present(input)) {
      gradients.input = view_of(dense_input);
      gradients.grad_weight = weight_sums.mutable_data_ptr();
    }
    const auto plan = conv_plan(spec, table);
    const int64_t in_channels = (present(input) ? *input : grad_input).size(1);
    conv_backward(
        layer_of(*plan, checked_mixing(in_channels, grad_output.size(1), groups), algorithm, grad_output),
        view_of(dense_grad), gradients, flushing_executor());
  }
  return {contiguous_if(contiguous && !planes, grad_input), weight_sums.to(grad_output.scalar_type())};
}

at::Tensor conv_autocast(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         std::string_view spec, const OptionalTensor& table, int64_t groups,
                         std::string_view algorithm, bool contiguous) {
  // A stored table leads here under the CPU's autocast, whatever the device.
  const bool casts = autocasts(input);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  if (!casts) return conv_operator(input, weight, bias, spec, table, groups, algorithm, contiguous);
  return conv_operator(autocast(input), autocast(weight), autocast(bias), spec, table, groups, algorithm,
                       contiguous);
}

}  // namespace

at::Tensor conv_operator(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                         std::string_view spec, const OptionalTensor& table, int64_t groups,
                         std::string_view algorithm, bool contiguous) {
  static const auto handle = find_operator<decltype(conv_operator)>("discosphere::disco_conv");
  return handle.call(input, weight, bias, spec, table, groups, algorithm, contiguous);
}

TensorPair conv_backward_operator(const at::Tensor& grad_output, const OptionalTensor& input,
                                  const OptionalTensor& weight, std::string_view spec,
                                  const OptionalTensor& table, int64_t groups, std::string_view algorithm,
                                  bool contiguous) {
  static const auto handle =
      find_operator<decltype(conv_backward_operator)>("discosphere::disco_conv_backward");
  return handle.call(grad_output, input, weight, spec, table, groups, algorithm, contiguous);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def(
      "disco_conv(Tensor input, Tensor weight, Tensor? bias, str spec, Tensor? table, int groups, "
      "str algorithm, bool contiguous=False) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "disco_conv_backward(Tensor grad_output, Tensor? input, Tensor? weight, str spec, Tensor? table, "
      "int groups, str algorithm, bool contiguous=False) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  library.impl("disco_conv", c10::kMeta, conv_meta);
  library.impl("disco_conv", c10::kCPU, conv_cpu);
  library.impl("disco_conv", c10::DispatchKey::AutocastCPU, conv_autocast);
  library.impl("disco_conv", c10::DispatchKey::AutocastCUDA, conv_autocast);
  library.impl("disco_conv_backward", c10::kMeta, conv_backward_meta);
  library.impl("disco_conv_backward", c10::kCPU, conv_backward_cpu);
}

}  // namespace discosphere::detail
