#include <discosphere/attention/torch/tangent.h>

#include <discosphere/attention/cpu/views.h>
#include <discosphere/attention/cuda/kernels.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/blocks.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/masked_operators.h>
#include <discosphere/bridge/threads.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

at::Tensor attention_tangent_meta(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                                  const at::Tensor& value, const at::Tensor& query_tangent,
                                  const at::Tensor& key_tangent, const at::Tensor& value_tangent,
                                  std::string_view spec, int64_t heads, double scale) {
  checked_tangent_settings(mask, {query, key, value}, {query_tangent, key_tangent, value_tangent}, spec,
                           heads, scale);
  return empty_output_tangent({query, key, value});
}

at::Tensor attention_tangent_cpu(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                                 const at::Tensor& value, const at::Tensor& query_tangent,
                                 const at::Tensor& key_tangent, const at::Tensor& value_tangent,
                                 std::string_view spec, int64_t heads, double scale) {
  Qkv inputs{query, key, value};
  Qkv tangents{query_tangent, key_tangent, value_tangent};
  const AttentionSettings settings = checked_tangent_settings(mask, inputs, tangents, spec, heads, scale);
  if (query.numel() == 0) return empty_output_tangent(inputs);
  inputs = widened(inputs);
  tangents = widened(tangents);
  const at::Tensor result = empty_output_tangent(inputs);
  attend_tangent(kernel_inputs(inputs, settings, dense_key_mask(settings)),
                 {field_of(tangents[0]), field_of(tangents[1]), field_of(tangents[2])},
                 mutable_field_of(result), flushing_executor());
  return as_field(result, query.scalar_type());
}

at::Tensor blocks_meta(const Qkv& inputs, const Qkv& /*tangents*/, const AttentionSettings& /*settings*/) {
  return empty_output_tangent(inputs);
}

at::Tensor blocks_on_any_device(const Qkv& inputs, const Qkv& tangents, const AttentionSettings& settings) {
  checked_backward_settings(settings.mask, inputs, settings.plan->json, settings.heads, settings.scale,
                            settings.dropout, settings.seed);
  return as_field(tangent_in_blocks(inputs, tangents, settings));
}

}  // namespace

AttentionSettings checked_tangent_settings(const OptionalTensor& mask, const Qkv& inputs, const Qkv& tangents,
                                           std::string_view spec, int64_t heads, double scale) {
  AttentionSettings settings =
      checked_settings(mask, inputs, spec, heads, scale, /*dropout=*/0, std::nullopt);
  const auto check = [](const at::Tensor& tangent, const char* name, const at::Tensor& field,
                        const char* field_name) {
    check_floating(tangent, name);
    check_same_type_and_device(tangent, name, field, field_name);
    TORCH_CHECK(tangent.sym_sizes() == field.sym_sizes(), name, " has shape ", tangent.sym_sizes(),
                "; expected ", field.sym_sizes(), ", as ", field_name, " has");
  };
  check(tangents[0], "query_tangent", inputs[0], "query");
  check(tangents[1], "key_tangent", inputs[1], "key");
  check(tangents[2], "value_tangent", inputs[2], "value");
  return settings;
}

at::Tensor empty_output_tangent(const Qkv& inputs) {
  return empty_field(shape_with_channels(inputs[0], inputs[2].sym_size(1)), inputs[0].options());
}

at::Tensor attention_tangent_operator(const OptionalTensor& mask, const at::Tensor& query,
                                      const at::Tensor& key, const at::Tensor& value,
                                      const at::Tensor& query_tangent, const at::Tensor& key_tangent,
                                      const at::Tensor& value_tangent, std::string_view spec, int64_t heads,
                                      double scale) {
  static const OperatorWithMask<decltype(attention_tangent_operator)> handle("attention_tangent");
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return handle.call(mask, query, key, value, query_tangent, key_tangent, value_tangent, spec, heads, scale);
}

at::Tensor attention_tangent(const Qkv& inputs, const Qkv& tangents, const AttentionSettings& settings) {
  using InBlocks = decltype(TangentKernels<blocks_meta>::in_blocks);
  static const auto in_blocks = find_operator<InBlocks>("discosphere::_attention_tangent_in_blocks");
  const auto& [query, key, value] = inputs;
  const auto& [query_tangent, key_tangent, value_tangent] = tangents;
  const std::string& spec = settings.plan->json;
  const bool fits =
      !query.is_cuda() || key.sym_size(1).max(value.sym_size(1)) <= gpu::kMaxHeadWidth * settings.heads;
  if (settings.dropout == 0 && fits) {
    return attention_tangent_operator(settings.mask, query, key, value, query_tangent, key_tangent,
                                      value_tangent, spec, settings.heads, settings.scale);
  }
  return in_blocks.call(settings.mask, query, key, value, query_tangent, key_tangent, value_tangent, spec,
                        settings.heads, settings.scale, settings.dropout, settings.seed);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def(
      "_attention_tangent_in_blocks(Tensor? mask, Tensor query, Tensor key, Tensor value, "
      "Tensor query_tangent, Tensor key_tangent, Tensor value_tangent, str spec, int heads, float scale, "
      "float dropout, Tensor? seed) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.impl("_attention_tangent_in_blocks", c10::kMeta, TangentKernels<blocks_meta>::in_blocks);
  library.impl("_attention_tangent_in_blocks", c10::DispatchKey::CompositeExplicitAutograd,
               TangentKernels<blocks_on_any_device>::in_blocks);
  define_with_mask(
      library,
      "attention_tangent(Tensor query, Tensor key, Tensor value, Tensor query_tangent, Tensor key_tangent, "
      "Tensor value_tangent, str spec, int heads, float scale) -> Tensor");
  implement_with_mask<attention_tangent_meta>(library, "attention_tangent", c10::DispatchKey::Meta);
  implement_with_mask<attention_tangent_cpu>(library, "attention_tangent", c10::DispatchKey::CPU);
}

}  // namespace discosphere::detail
