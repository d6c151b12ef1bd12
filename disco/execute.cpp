#include <discosphere/disco/execute.h>

#include <discosphere/disco/cpu/kernels.h>

namespace discosphere::detail {
namespace {

Pass pass_over(const ConvLayer& layer, bool adjoint, ConstField source, int64_t target_channels) {
  Pass pass;
  pass.stencil = &layer.stencil;
  pass.adjoint = adjoint;
  pass.mixing = {layer.groups, source.channels / layer.groups, target_channels / layer.groups};
  pass.source = source;
  return pass;
}

void execute(const Pass& pass, const Plan& plan, const Executor& executor) {
  const RingSplit& rings = pass.adjoint ? plan.adjoint : plan.forward;
  const auto convolve_directly = plan.direct_kernel == DirectKernel::Tiled ? convolve_tiled : convolve_folded;
  if (!rings.direct.empty()) convolve_directly(pass, rings.direct, executor);
  if (!rings.spectral.empty()) convolve_spectral(pass, plan.hub, rings.spectral, executor);
}

}  // namespace

void conv_forward(const ConvLayer& layer, ConstField input, const void* weight, const void* bias,
                  Field output, const Executor& executor) {
  Pass pass = pass_over(layer, /*adjoint=*/false, input, output.channels);
  pass.target = output;
  pass.weight = weight;
  pass.bias = bias;
  execute(pass, layer.plan, executor);
}

void conv_backward(const ConvLayer& layer, ConstField grad_output, const ConvGradients& gradients,
                   const Executor& executor) {
  const int64_t in_channels = gradients.input ? gradients.input.channels : gradients.grad_input.channels;
  Pass pass = pass_over(layer, /*adjoint=*/true, grad_output, in_channels);
  pass.target = gradients.grad_input;
  pass.weight = gradients.weight;
  pass.partner = gradients.input;
  pass.gradient = gradients.grad_weight;
  execute(pass, layer.plan, executor);
}

}  // namespace discosphere::detail
