#include <discosphere/distributed/layers.h>

#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/settings.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/masks.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/disco/torch/operators.h>
#include <discosphere/distributed/overlapped_conv.h>
#include <discosphere/fields/torch/operators.h>
#include <discosphere/resample/torch/masked.h>

namespace discosphere::detail {
namespace {

// An idle rank takes the same steps as the others, so that their backward passes and recomputations meet.
at::Tensor as_band(const at::Tensor& dealt, Range rings, const Layout& layout) {
  return layout.idle ? dealt.reshape({0, dealt.size(1), rings.size(), dealt.size(3)}) : dealt;
}

at::Tensor input_band(const at::Tensor& block, const SplitCall& call) {
  if (call.split->point_halo) return with_point_halo(block, call.mesh, *call.split->point_halo);
  const Layout& layout = call.split->layout;
  const at::Tensor with_halo = regroup(block, call.mesh.polar, layout.halo);
  return as_band(regroup(with_halo, call.mesh.azimuth, layout.deal_input), layout.window.in, layout);
}

at::Tensor output_band(const at::Tensor& block, const SplitCall& call) {
  if (call.split->point_halo) return block.flatten(2).unsqueeze(2);
  const Layout& layout = call.split->layout;
  return as_band(regroup(block, call.mesh.azimuth, layout.deal_output.reversed()), layout.window.out, layout);
}

at::Tensor output_block(const at::Tensor& band, int64_t batch, const SplitCall& call) {
  if (call.split->point_halo)
    return band.flatten(2).unflatten(2, call.split->block_shape(/*of_output=*/true));
  const Layout& layout = call.split->layout;
  return regroup(layout.idle ? band.reshape({batch, band.size(1), 0, band.size(3)}) : band, call.mesh.azimuth,
                 layout.deal_output);
}

// Before a layer that runs several times, on the mask and on the field.
void agree_on_mask(const at::Tensor& mask, const at::Tensor& block, const SplitCall& call) {
  CallNotes notes(call, block);
  notes.note_mask(mask, block);
  notes.compare();
}

}  // namespace

at::Tensor split_conv(const OptionalTensor& mask, const at::Tensor& input, const at::Tensor& weight,
                      const OptionalTensor& bias, const SplitConvSettings& settings, const SplitCall& call) {
  CallNotes notes(call, input);
  notes.note_block("input", input, Side::Input);
  notes.note_mask(mask, input);
  notes.note_parameter("weight", weight);
  notes.note_parameter("bias", bias);
  notes.note("groups", settings.groups);
  notes.compare();

  // Cast first, so that the narrower type travels.
  const bool casts = autocasts(input);
  const at::Tensor field = hidden(keeping_layout(casts ? autocast(input) : input), mask);
  const at::Tensor filter = keeping_layout(casts ? autocast(weight) : weight);
  const OptionalTensor offset = casts ? autocast(bias) : bias;
  if (!call.split->overlapped.empty()) return overlapped_conv(field, filter, offset, settings, call);
  const at::Tensor band = conv_operator(input_band(field, call), filter, offset, call.split->own->json,
                                        settings.table, settings.groups, settings.algorithm);
  return output_block(band, input.size(0), call);
}

// Inputs travel, and the halo is projected again on each rank that needs it: one field instead of two.
at::Tensor split_attention(const OptionalTensor& mask, bool hides_query, const Qkv& fields,
                           const AttentionParameters& parameters, int64_t heads, double scale,
                           const SplitCall& call) {
  const Qkv kept = keeping_layout(fields);
  const auto& [query, key, value] = kept;
  CallNotes notes(call, query);
  notes.note_block(kLayerValueName, value, Side::Input);
  notes.note_block(kLayerKeyName, key, Side::Input);
  notes.note_block("query", query, Side::Output);
  notes.note("the value", value.is_same(key) ? "the key" : "not the key");
  notes.note_mask(mask, key, /*of_keys=*/true);
  if (present(mask)) notes.note("the key", hides_query ? "omitted" : "given");
  notes.note("num_heads", heads);
  const at::Tensor tensor_scale = or_undefined(parameters.learned_scale);
  const bool per_channel =
      tensor_scale.defined() && (tensor_scale.dim() == 0 || tensor_scale.numel() == tensor_scale.size(-1));
  notes.note("scale", scale);
  if (per_channel) notes.note_values("the tensor scale", tensor_scale);
  for (size_t i = 0; i < 4; ++i) {
    const std::string name = std::array{"q", "k", "v", "proj"}[i];
    notes.note_parameter(name + "_weights", parameters.weights[i]);
    notes.note_parameter(name + "_bias", parameters.biases[i]);
  }
  notes.note_parameter("q_norm_weights", parameters.query_gain);
  notes.note_parameter("the learned scale", parameters.learned_scale);
  notes.compare();
  TORCH_CHECK(!tensor_scale.defined() || per_channel, "scale has shape ", tensor_scale.sizes(),
              "; a split layer takes one number, or one per channel");

  AttentionSettings settings{attention_plan(call.split->own->json), heads, scale, 0, std::nullopt};
  Qkv blocks = kept;
  if (present(mask)) {
    const at::Tensor key_mask = checked_key_mask(*mask, key);
    blocks = hidden(kept, key_mask, hides_query);
    settings.mask = input_band(key_mask.to(key.scalar_type()), call).ne(0);
  }
  const at::Tensor queries = output_band(blocks[0], call);
  const at::Tensor keys = input_band(blocks[1], call);
  const at::Tensor values = value.is_same(key) ? keys : input_band(blocks[2], call);
  return output_block(attention_layer({queries, keys, values}, parameters, settings), query.size(0), call);
}

at::Tensor split_resample(const OptionalTensor& mask, const at::Tensor& input, const SplitCall& call) {
  const auto& whole = dynamic_cast<const InterpolationPlan&>(*call.split->whole);
  const auto& own = dynamic_cast<const InterpolationPlan&>(*call.split->own);
  const int64_t axes = std::ssize(call.split->in_grid.shape());
  const auto resample = [&](const at::Tensor& stack, bool angles) {
    return on_last_axes(stack, axes, [&](const at::Tensor& field) {
      CallNotes notes(call, field);
      notes.note_block("input", field, Side::Input);
      notes.compare();
      const at::Tensor band = input_band(keeping_layout(field), call);
      check_floating(band, "input");
      return output_block(resample_stack(call.split->point_halo ? band.squeeze(2) : band, own, angles),
                          field.size(0), call);
    });
  };
  if (!present(mask)) return resample(input, whole.angles);
  agree_on_mask(*mask, input, call);
  return resample_valid(input, *mask, whole, resample);
}

at::Tensor split_fill(const at::Tensor& input, const at::Tensor& mask, const SplitCall& call) {
  agree_on_mask(mask, input, call);
  return fill_holes(input, mask, [&](const at::Tensor& field, const at::Tensor& weight) {
    return split_conv(std::nullopt, field, weight, std::nullopt,
                      {std::nullopt, weight.size(0), std::string(name_of(FillPlan::kAlgorithm))}, call);
  });
}

}  // namespace discosphere::detail
