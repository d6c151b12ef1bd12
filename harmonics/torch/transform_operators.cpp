#include <discosphere/harmonics/torch/operators.h>

#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/plan_table.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/harmonics/cpu/kernels.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

void check_transform_type(const at::Tensor& input, bool is_coefficients) {
  TORCH_CHECK(input.defined(), "input is undefined; expected a tensor");
  if (is_coefficients) {
    TORCH_CHECK(input.is_complex() && input.layout() == at::kStrided, "input is ", input.toString(),
                "; expected dense, complex coefficients. For pairs of real numbers call view_as_complex");
  } else {
    TORCH_CHECK(!input.is_complex(), "input has type ", input.scalar_type(),
                "; expected a real field, so transform its real and imaginary parts one by one");
    check_floating(input, "input");
  }
}

// The last axes of a layer's field, or of its coefficients.
std::vector<int64_t> last_axes(const HarmonicSpec& spec, bool of_coefficients) {
  std::vector<int64_t> axes =
      of_coefficients ? std::vector{spec.truncation.lmax, spec.truncation.mmax} : spec.grid.shape();
  if (spec.vector) axes.insert(axes.begin(), 2);
  return axes;
}

// Those axes, flattened to the two that the operator takes.
std::array<int64_t, 2> rows_and_columns(const HarmonicSpec& spec, bool of_coefficients) {
  const std::vector<int64_t> axes = last_axes(spec, of_coefficients);
  return {c10::multiply_integers(axes) / axes.back(), axes.back()};
}

// field_of takes a tensor to be real and channels last.
template <class AnyField>
AnyField with_element_and_layout(AnyField field, const at::Tensor& tensor) {
  if (tensor.scalar_type() == at::kComplexDouble) field.element = Element::Float64;
  field.in_planes = tensor.is_contiguous();
  return field;
}

at::Tensor harmonics_cpu(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous) {
  at::Tensor output = harmonics_meta(input, spec, adjoint, contiguous);
  if (output.numel() == 0) return output;
  // So few channels would leave most of a vector empty, and only planes share one between samples.
  constexpr int64_t kFewChannels = 4;
  const bool by_planes = input.size(0) > 1 && input.size(1) <= kFewChannels;
  if (by_planes && !output.is_contiguous()) return output.copy_(harmonics_cpu(input, spec, adjoint, true));
  const at::Tensor dense = by_planes ? input.contiguous() : in_either_layout(input);
  (input.is_complex() ? to_field : to_coefficients)(*plan_of_json<HarmonicPlan>(spec),
                                                    transform_source(dense), transform_target(output),
                                                    flushing_executor());
  return output;
}

}  // namespace

at::Tensor in_either_layout(const at::Tensor& tensor) {
  if (tensor.is_contiguous() || !has_channels_last(tensor)) return tensor.contiguous();
  return tensor.contiguous(at::MemoryFormat::ChannelsLast);
}

ConstField transform_source(const at::Tensor& tensor) {
  return with_element_and_layout(field_of(tensor), tensor);
}

Field transform_target(const at::Tensor& tensor) {
  return with_element_and_layout(mutable_field_of(tensor), tensor);
}

at::Tensor harmonics_meta(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous) {
  const auto plan = plan_of_json<HarmonicPlan>(spec);
  const bool from_coefficients = plan->spec.inverse != adjoint;
  check_transform_type(input, from_coefficients);
  TORCH_CHECK(input.scalar_type() != at::kComplexHalf,
              "input is complex32; expected complex64 or complex128");
  const auto [rows, columns] = rows_and_columns(plan->spec, from_coefficients);
  TORCH_CHECK(input.dim() == 4 && input.sym_size(2) == rows && input.sym_size(3) == columns,
              "input has shape ", input.sym_sizes(), "; expected (batch, channels, ", rows, ", ", columns,
              ")");
  const at::ScalarType type = real_sum_type(input);
  const auto [new_rows, new_columns] = rows_and_columns(plan->spec, !from_coefficients);
  return empty_field({input.sym_size(0), input.sym_size(1), new_rows, new_columns},
                     input.options().dtype(from_coefficients ? type : c10::toComplexType(type)), contiguous);
}

at::Tensor harmonics_operator(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous) {
  static const auto handle = find_operator<decltype(harmonics_operator)>("discosphere::harmonics");
  return handle.call(input, spec, adjoint, contiguous);
}

at::Tensor sht_layer(const at::Tensor& input, std::string_view spec, bool contiguous) {
  const auto plan = plan_of_json<HarmonicPlan>(spec);
  const HarmonicSpec& options = plan->spec;
  // torch-harmonics takes these too.
  if (input.defined() && !options.inverse && c10::isIntegralType(input.scalar_type(), /*includeBool=*/true))
    return sht_layer(input.to(at::kFloat), spec, contiguous);
  if (input.defined() && options.inverse && input.scalar_type() == at::kComplexHalf)
    return sht_layer(input.to(at::kComplexFloat), spec, contiguous);
  check_transform_type(input, options.inverse);

  const std::vector<int64_t> expected = last_axes(options, options.inverse);
  check_last_axes(
      input, "input", expected, options.vector ? ": two components, then " : ": ",
      options.inverse ? "lmax and mmax. For other coefficients, give both to the layer" : "the grid's shape");

  const int64_t leading = input.dim() - std::ssize(expected);
  std::vector<c10::SymInt> shape = input.sym_sizes().slice(0, leading).vec();
  const bool has_channels = leading == 2;
  const auto [rows, columns] = rows_and_columns(options, options.inverse);
  const std::vector<c10::SymInt> four_axes{
      has_channels ? shape[0] : 1, has_channels ? shape[1] : c10::multiply_integers(shape), rows, columns};
  const at::Tensor stack = has_channels && input.dim() == 4 && !options.vector
                               ? input
                               : keeping_layout(input).reshape_symint(four_axes);
  const at::Tensor output = harmonics_operator(stack, spec, /*adjoint=*/false, contiguous || !has_channels);
  for (const int64_t size : last_axes(options, !options.inverse)) shape.emplace_back(size);
  return has_channels && shape.size() == 4 && !options.vector ? output : output.view_symint(shape);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("harmonics(Tensor input, str spec, bool adjoint, bool contiguous) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("harmonics", c10::kMeta, harmonics_meta);
  library.impl("harmonics", c10::kCPU, harmonics_cpu);

  library.def("sht(Tensor input, str spec, bool contiguous) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("sht", c10::DispatchKey::CompositeImplicitAutograd, sht_layer);
  library.impl("sht", kBeforeTransforms, sht_layer);
}

}  // namespace discosphere::detail
