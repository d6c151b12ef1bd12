#include <discosphere/disco/cpu/execute.h>

#include <discosphere/disco/cpu/kernels.h>

namespace discosphere::detail {
namespace {

Pass pass_over(const CpuConv& conv, bool adjoint, ConstField source, int64_t target_channels) {
  const ConvPlan& plan = conv.plan;
  const int64_t groups = conv.groups;
  Pass pass;
  pass.plan = &plan;
  pass.bfloat16_product = conv.bfloat16_product;
  pass.basis_size = plan.spec.options.basis.size();
  pass.adjoint = adjoint;
  pass.mixing = {groups, source.channels / groups, target_channels / groups};
  pass.source = source;
  return pass;
}

void convolve_directly(const Pass& pass, DirectKernel kernel, const RingList& rings,
                       const Executor& executor) {
  if (!rings.empty())
    (kernel == DirectKernel::Tiled ? convolve_tiled : convolve_folded)(pass, rings, executor);
}

// For spectral rings that meet a bad value. The schedule's own direct kernel was chosen for the other rings.
DirectKernel kernel_for_all_rings(const Pass& pass) {
  return pass.plan->schedule(pass.forward_mixing(), Algorithm::Direct).direct_kernel;
}

void execute(Pass pass, const CpuConv& conv, const Executor& executor) {
  if (conv.schedule == nullptr) return convolve_flat(pass, executor);

  const Schedule& schedule = *conv.schedule;
  pass.stencil = &conv.plan.stencil();
  pass.keeps_signs = schedule.keeps_signs;
  const RingSplit& rings = pass.adjoint ? schedule.adjoint : schedule.forward;
  convolve_directly(pass, schedule.direct_kernel, rings.direct, executor);
  if (rings.spectral.empty()) return;
  const std::vector<RingList> near_bad_values =
      convolve_spectral(pass, schedule.mixing_side, rings.spectral, executor);
  for (int64_t sample = 0; sample < pass.source.batch; ++sample) {
    if (near_bad_values[sample].empty()) continue;
    Pass rest = pass;
    rest.source = pass.source.only(sample);
    rest.target = pass.target.only(sample);
    rest.layer_input = pass.layer_input.only(sample);
    convolve_directly(rest, kernel_for_all_rings(pass), near_bad_values[sample], executor);
  }
}

// The weight's gradient for some source channels of one group.
Pass gradient_slice(const Pass& pass, int64_t group, Range sources) {
  Pass slice = pass;
  slice.mixing = {1, sources.size(), pass.mixing.targets};
  slice.target = {};
  slice.source.data = pass.source.at(0, 0, 0, group * pass.mixing.sources + sources.begin);
  slice.layer_input.data = pass.layer_input.at(0, 0, 0, group * pass.mixing.targets);
  slice.gradient = static_cast<std::byte*>(pass.gradient) +
                   pass.weight_offset(group, 0, sources.begin) * bytes_of_sums(pass.source.element);
  return slice;
}

void execute_in_slices(Pass pass, int64_t slices, const CpuConv& conv, const Executor& executor) {
  const auto [groups, sources, targets] = pass.mixing;
  for (int64_t group = 0; group < groups; ++group) {
    for (const Range some : cut({0, sources}, ceil_div(sources, ceil_div(slices, groups))))
      execute(gradient_slice(pass, group, some), conv, executor);
  }
  pass.layer_input = {};
  if (pass.target) execute(pass, conv, executor);
}

}  // namespace

void conv_forward(const CpuConv& conv, ConstField input, const void* weight, const void* bias, Field output,
                  const Executor& executor) {
  Pass pass = pass_over(conv, /*adjoint=*/false, input, output.channels);
  pass.target = output;
  pass.weight = weight;
  pass.bias = bias;
  execute(pass, conv, executor);
}

void conv_backward(const CpuConv& conv, ConstField grad_output, const ConvGradients& gradients,
                   const Executor& executor) {
  const int64_t in_channels = gradients.input ? gradients.input.channels : gradients.grad_input.channels;
  Pass pass = pass_over(conv, /*adjoint=*/true, grad_output, in_channels);
  pass.target = gradients.grad_input;
  pass.weight = gradients.weight;
  pass.layer_input = gradients.input;
  pass.gradient = gradients.grad_weight;
  const int64_t bytes =
      grad_output.channels * pass.mixing.targets * pass.basis_size * bytes_of_sums(grad_output.element);
  const int64_t slices = pass.layer_input ? ceil_div(executor.workers * bytes, conv.most_gradient_bytes) : 1;
  slices > 1 ? execute_in_slices(pass, slices, conv, executor) : execute(pass, conv, executor);
}

}  // namespace discosphere::detail
