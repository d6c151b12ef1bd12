// The direct forms that take one kernel for the result and one for the weight's gradient.
#include <discosphere/disco/cuda/direct_tables.h>
#include <discosphere/disco/cuda/fused_kernels.h>

#include <ATen/ops/empty.h>

namespace discosphere::detail::gpu {
namespace {

DirectPass direct_pass(const Call& call, const TensorPass& pass, Side mixing_side, const Tiling& tiling,
                       const at::Tensor& filtered) {
  const MixerShape shape = pass.shape_from(mixing_side, pass.layer.stencil.basis_size);
  return {tiling,
          static_cast<const float*>(stencil_values(call, pass)),
          static_cast<int>(shape.functions),
          static_cast<int>(shape.groups),
          static_cast<int>(shape.filtered_channels),
          static_cast<int>(shape.mixed_channels),
          field_of(filtered)};
}

DirectPass fused_pass(const Call& call, const TensorPass& pass, Side mixing_side,
                      const at::Tensor& filtered) {
  const Tiling& tiling = direct_bands(call, pass, mixing_side, FusedTile::kOptions).front();
  return direct_pass(call, pass, mixing_side, tiling, filtered);
}

// So many weights or gradients, as the fused kernels lay them out.
at::Tensor empty_fused_weights(int64_t count, const DirectPass& pass, const at::TensorOptions& options) {
  return at::empty({count, pass.groups, pass.mixed_channels, pass.functions,
                    round_up(pass.filtered_channels, FusedTile::kChannels)},
                   options);
}

// One of those as a Mixer has it.
at::Tensor as_mixer_weight(const at::Tensor& weight, const DirectPass& pass) {
  return weight.narrow(3, 0, pass.filtered_channels).transpose(2, 3);
}

const void* bias_of(const TensorPass& pass) {
  return pass.bias.defined() ? pass.bias.const_data_ptr() : nullptr;
}

}  // namespace

void convolve_fused(const Call& call, const TensorPass& pass) {
  if (pass.target.defined()) {
    const DirectPass gather = fused_pass(call, pass, pass.target_side(), pass.source);
    const at::Tensor weight = empty_fused_weights(1, gather, pass.weight.options())[0];
    if (weight.numel() > pass.weight.numel()) weight.zero_();
    as_mixer_weight(weight, gather).copy_(pass.seen_from(pass.target_side(), pass.weight));
    gather_and_mix(call.gpu(), gather, weight.const_data_ptr(), bias_of(pass), mutable_field_of(pass.target));
  }
  if (!pass.layer_input.defined()) return;
  const Side side = smaller_side(pass.layer.stencil.forward);
  const at::Tensor mixed = side == Side::Output ? pass.source : input_in_disks(call, pass);
  const DirectPass gather =
      fused_pass(call, pass, side, side == Side::Output ? pass.layer_input : pass.source);
  if (gather.tiling.tile_count == 0) return;  // no disk reaches the rings
  const at::Tensor parts =
      empty_fused_weights(fused_gradient_parts(call.gpu(), gather), gather, pass.gradient.options());
  gather_and_correlate(call.gpu(), gather, field_of(mixed), parts.mutable_data_ptr<float>());
  pass.seen_from(side, pass.gradient).add_(as_mixer_weight(parts.sum(0), gather));
}

void convolve_folded(const Call& call, const TensorPass& pass) {
  const DirectPass gather = direct_pass(call, pass, pass.target_side(),
                                        whole_rings(call, pass, pass.target_rings().direct), pass.source);
  if (pass.target.defined()) {
    fold_and_gather(call.gpu(), gather, pass.strides_of(pass.weight), pass.weight.const_data_ptr(),
                    bias_of(pass), mutable_field_of(pass.target));
  }
  if (!pass.layer_input.defined()) return;
  const at::Tensor parts = at::empty({folded_gradient_parts(call.gpu(), gather), gather.functions,
                                      gather.groups, gather.mixed_channels, gather.filtered_channels},
                                     pass.gradient.options());
  correlate_folded(call.gpu(), gather, field_of(pass.layer_input), parts.mutable_data_ptr<float>());
  pass.seen_from(pass.target_side(), pass.gradient).add_(parts.sum(0).permute({1, 2, 3, 0}));
}

}  // namespace discosphere::detail::gpu
