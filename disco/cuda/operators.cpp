#include <discosphere/disco/torch/operators.h>

#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/disco/cuda/flat.h>
#include <discosphere/disco/cuda/passes.h>
#include <discosphere/disco/torch/printed_plan.h>

#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

TensorPass planned_pass(const Call& call, const ConvPlan& plan, const at::Tensor& weight, int64_t groups,
                        std::string_view algorithm, bool adjoint, const at::Tensor& source) {
  const Mixing mixing = checked_mixing(weight.size(1) * groups, weight.size(0), groups);
  const GpuPlan& chosen =
      plan_convolution(call.gpu(), plan, mixing, algorithm_named(algorithm), element_of(source));
  TensorPass pass({plan, groups, chosen.schedule}, adjoint, as_field(source));
  pass.kernels = adjoint ? chosen.backward : chosen.forward;
  return pass;
}

at::Tensor convolve(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    std::string_view spec, const OptionalTensor& table, int64_t groups,
                    std::string_view algorithm) {
  at::Tensor output = conv_meta(input, weight, bias, spec, table, groups, algorithm);
  if (output.numel() == 0) return output;
  const Call call(input);
  const auto plan = conv_plan(spec, table);
  if (plan->spec.is_flat()) {
    convolve_flat(call, {*plan, groups, as_field(input), weight}, or_undefined(bias), output);
    return output;
  }
  TensorPass pass = planned_pass(call, *plan, weight, groups, algorithm, /*adjoint=*/false, input);
  pass.target = output;
  pass.weight = weight;
  if (present(bias)) pass.bias = bias->contiguous();
  execute(call, pass);
  return output;
}

std::tuple<at::Tensor, at::Tensor> find_gradients(const at::Tensor& grad_output, const OptionalTensor& input,
                                                  const OptionalTensor& weight, std::string_view spec,
                                                  const OptionalTensor& table, int64_t groups,
                                                  std::string_view algorithm) {
  auto [grad_input, grad_weight] =
      conv_backward_meta(grad_output, input, weight, spec, table, groups, algorithm);
  if (grad_output.numel() == 0 || (!present(input) && !present(weight)))
    return {grad_input, grad_weight.zero_()};
  const Call call(grad_output);
  const auto plan = conv_plan(spec, table);
  if (plan->spec.is_flat()) {
    const FlatConv conv{*plan, groups, present(input) ? as_field(*input) : at::Tensor(),
                        or_undefined(weight)};
    flat_gradients(call, conv, as_field(grad_output), grad_input, grad_weight);
    return {grad_input, grad_weight};
  }
  TensorPass pass = planned_pass(call, *plan, present(weight) ? *weight : grad_weight, groups, algorithm,
                                 /*adjoint=*/true, grad_output);
  if (present(weight)) {
    pass.target = grad_input;
    pass.weight = *weight;
  }
  if (present(input)) {
    pass.layer_input = as_field(*input);
    pass.gradient = as_sums(grad_weight.zero_());
  }
  execute(call, pass);
  return {grad_input, present(input) ? pass.gradient.to(grad_output.scalar_type()) : grad_weight};
}

at::Tensor conv_gpu(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    std::string_view spec, const OptionalTensor& table, int64_t groups,
                    std::string_view algorithm, bool contiguous) {
  return contiguous_if(contiguous, convolve(input, weight, bias, spec, table, groups, algorithm));
}

std::tuple<at::Tensor, at::Tensor> conv_backward_gpu(const at::Tensor& grad_output,
                                                     const OptionalTensor& input,
                                                     const OptionalTensor& weight, std::string_view spec,
                                                     const OptionalTensor& table, int64_t groups,
                                                     std::string_view algorithm, bool contiguous) {
  const auto [of_input, of_weight] =
      find_gradients(grad_output, input, weight, spec, table, groups, algorithm);
  return {contiguous_if(contiguous, of_input), of_weight};
}

std::optional<std::string> plan_text(const Placement& place, const ConvPlan& plan, const Mixing& mixing,
                                     Algorithm algorithm) {
  const auto gpu = gpu_at(place);
  if (!gpu) return std::nullopt;
  return describe(plan_convolution(gpu->first, plan, mixing, algorithm, gpu->second));
}

void convolve_directly(const Call& call, const TensorPass& pass) {
  if (pass.kernels.direct == DirectForm::Fused) return convolve_fused(call, pass);
  if (pass.kernels.direct == DirectForm::Folded) return convolve_folded(call, pass);
  const bool on_output_grid = pass.target.defined()
                                  ? pass.kernels.scatters
                                  : smaller_side(pass.layer.stencil.forward) == Side::Output;
  (on_output_grid ? convolve_scattering : convolve_gathering)(call, pass);
}

}  // namespace

void execute(const Call& call, const TensorPass& pass) {
  if (!pass.target_rings().direct.empty()) convolve_directly(call, pass);
  if (!pass.target_rings().spectral.empty()) convolve_spectrally(call, pass);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  gpu_convolution_plan = {plan_text};
  library.impl("disco_conv", dispatch_key(), conv_gpu);
  library.impl("disco_conv_backward", dispatch_key(), conv_backward_gpu);
}

}  // namespace discosphere::detail::gpu
