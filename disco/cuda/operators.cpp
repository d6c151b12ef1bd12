#include <discosphere/disco/torch/operators.h>

#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/disco/cuda/passes.h>

#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

// The spectral form costs a dozen launches for each sample, whatever its size. In that time a large GPU does
// about this many multiply-adds of the direct form.
constexpr double kSpectralOverhead = 2e9;

ConvLayer layer_of(const ConvPlan& plan, const at::Tensor& weight, int64_t groups,
                   std::string_view algorithm) {
  const Mixing mixing = checked_mixing(weight.size(1) * groups, weight.size(0), groups);
  return {plan, groups, choose_schedule(plan, mixing, algorithm_named(algorithm))};
}

at::Tensor conv_gpu(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                    std::string_view spec, const OptionalTensor& table, int64_t groups,
                    std::string_view algorithm) {
  at::Tensor output = conv_meta(input, weight, bias, spec, table, groups, algorithm);
  if (output.numel() == 0) return output;
  const Call call(input);
  const auto plan = conv_plan(spec, table);
  TensorPass pass(layer_of(*plan, weight, groups, algorithm), /*is_adjoint=*/false, as_field(input));
  pass.target = output;
  pass.weight = weight;
  if (present(bias)) pass.bias = bias->contiguous();
  execute(call, pass);
  return output;
}

std::tuple<at::Tensor, at::Tensor> conv_backward_gpu(const at::Tensor& grad_output,
                                                     const OptionalTensor& input,
                                                     const OptionalTensor& weight, std::string_view spec,
                                                     const OptionalTensor& table, int64_t groups,
                                                     std::string_view algorithm) {
  auto [grad_input, grad_weight] =
      conv_backward_meta(grad_output, input, weight, spec, table, groups, algorithm);
  if (grad_output.numel() == 0 || (!present(input) && !present(weight)))
    return {grad_input, grad_weight.zero_()};
  const Call call(grad_output);
  const auto plan = conv_plan(spec, table);
  TensorPass pass(layer_of(*plan, present(weight) ? *weight : grad_weight, groups, algorithm),
                  /*is_adjoint=*/true, as_field(grad_output));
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

}  // namespace

const Schedule& choose_schedule(const ConvPlan& plan, const Mixing& mixing, Algorithm algorithm) {
  const Schedule& schedule = plan.schedule(mixing, algorithm);
  if (algorithm != Algorithm::Auto) return schedule;
  const Stencil& stencil = plan.stencil();
  const Footprint& footprint = stencil.forward;
  int64_t taps = 0;
  for (const int64_t ring : schedule.forward.spectral) taps += footprint.ring_taps(ring);
  const int64_t periods = footprint.target().nlon / footprint.phases();
  const double products =
      static_cast<double>(taps * periods) *
      static_cast<double>(stencil.basis_size * mixing.groups * std::max(mixing.sources, mixing.targets));
  return products > kSpectralOverhead ? schedule : plan.schedule(mixing, Algorithm::Direct);
}

void execute(const Call& call, const TensorPass& pass) {
  const GridSize in = pass.layer.stencil.forward.source();
  const GridSize out = pass.layer.stencil.forward.target();
  // The weight's gradient alone needs no atomics on either grid, so it always takes the smaller.
  const bool on_output_grid =
      pass.adjoint && (pass.target.defined() ? scatters_gradient(in, out) : in.points() > out.points());
  if (!pass.target_rings().direct.empty())
    (on_output_grid ? convolve_scattering : convolve_gathering)(call, pass);
  if (!pass.target_rings().spectral.empty()) convolve_spectrally(call, pass);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("disco_conv", dispatch_key(), conv_gpu);
  library.impl("disco_conv_backward", dispatch_key(), conv_backward_gpu);
}

}  // namespace discosphere::detail::gpu
