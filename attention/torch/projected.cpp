#include <discosphere/attention/torch/projected.h>

#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/conditioning.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/masks.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>

#include <ATen/TensorOperators.h>
#include <ATen/ops/randint.h>

#include <limits>

namespace discosphere::detail {
namespace {

// (output, log_sum)
TensorPair attend_and_drop(const Qkv& projected, const AttentionSettings& settings) {
  const auto& [query, key, value] = projected;
  const std::string& spec = settings.plan->json;
  if (settings.dropout == 0)
    return attention_operator(settings.mask, query, key, value, spec, settings.heads, settings.scale, 0,
                              std::nullopt);
  const at::Tensor seed = at::randint(int64_t{1} << 62, {}, query.options().dtype(at::kLong));
  // What a fused kernel draws, only its own backward pass can repeat.
  if (in_transform() || has_tangent(projected))
    return attention_operator(settings.mask, query, key, value, spec, settings.heads, settings.scale,
                              settings.dropout, seed);
  const auto [output, log_sum, state] = attention_with_dropout_operator(
      settings.mask, query, key, value, spec, settings.heads, settings.scale, settings.dropout, seed);
  return {output, log_sum};
}

at::Tensor attend_centred(const Qkv& projected, const AttentionSettings& settings) {
  const auto& [query, key, value] = projected;
  if (settings.dropout > 0) return std::get<0>(attend_and_drop({query, centred(key).rest, value}, settings));
  const CentredField keys = centred(key);
  const CentredField values = value.is_same(key) ? keys : centred(value);
  const at::Tensor output = std::get<0>(attend_and_drop({query, keys.rest, values.rest}, settings));
  return (output + values.centre).to(output.scalar_type());
}

}  // namespace

Attended attend_projected(const Qkv& projected, AttentionSettings settings) {
  check_on_grids(projected, *settings.plan, kLayerKeyName, kLayerValueName);
  const Qkv fields = keeping_layout(projected);
  const at::Tensor mask = or_undefined(settings.mask);
  if (settings.plan->is_local()) {
    const auto [output, log_sum] = attend_and_drop(fields, settings);
    return {output, mask.defined() ? log_sum.ne(-std::numeric_limits<double>::infinity()) : at::Tensor()};
  }
  if (!mask.defined()) return {attend_centred(fields, settings), {}};
  // A sample without a valid key meets them all, and keeps nothing.
  const at::Tensor has_keys = mask.flatten(2).any(2, /*keepdim=*/true).unsqueeze(3);
  settings.mask = mask.logical_or(has_keys.logical_not());
  return {hidden(attend_centred(fields, settings), has_keys), has_keys};
}

}  // namespace discosphere::detail
