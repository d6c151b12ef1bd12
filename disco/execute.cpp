#include <discosphere/disco/execute.h>

#include <discosphere/disco/cpu/kernels.h>

#include <numeric>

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

void execute(const Pass& pass, const Executor& executor) {
  RingList rings(pass.footprint().target().nlat);
  std::iota(rings.begin(), rings.end(), 0);
  convolve_tiled(pass, rings, executor);
}

}  // namespace

void conv_forward(const ConvLayer& layer, ConstField input, const void* weight, const void* bias,
                  Field output, const Executor& executor) {
  Pass pass = pass_over(layer, /*adjoint=*/false, input, output.channels);
  pass.target = output;
  pass.weight = weight;
  pass.bias = bias;
  execute(pass, executor);
}

void conv_backward(const ConvLayer& layer, ConstField grad_output, const ConvGradients& gradients,
                   const Executor& executor) {
  const int64_t in_channels = gradients.input ? gradients.input.channels : gradients.grad_input.channels;
  Pass pass = pass_over(layer, /*adjoint=*/true, grad_output, in_channels);
  pass.target = gradients.grad_input;
  pass.weight = gradients.weight;
  pass.partner = gradients.input;
  pass.gradient = gradients.grad_weight;
  execute(pass, executor);
}

}  // namespace discosphere::detail
