// Attention under vmap: the M inputs are a larger batch. Each of them brings its dropout seed, which is the
// same for all unless vmap's `randomness` is "different".
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/second_derivatives.h>
#include <discosphere/attention/torch/tangent.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/masked_operators.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

Qkv in_rows(const Vmap& vmap, const Qkv& fields) {
  return map_distinct(fields, [&](const at::Tensor& field) { return vmap.in_rows(field); });
}

OptionalTensor in_rows(const Vmap& vmap, const OptionalTensor& mask) {
  return if_defined(vmap.in_rows(or_undefined(mask)));
}

bool maps(const Vmap& vmap, const AttentionSettings& settings) {
  return vmap.maps({or_undefined(settings.seed), or_undefined(settings.mask)});
}

AttentionSettings in_rows(const Vmap& vmap, AttentionSettings settings) {
  settings.mask = in_rows(vmap, settings.mask);
  if (!present(settings.seed)) return settings;
  const at::Tensor seeds = vmap.stacked(*settings.seed).flatten(is_random_state(settings.seed) ? 1 : 0);
  TORCH_CHECK(!was_drawn_by_fused_kernel(settings),
              "a GPU's fused kernel drew this dropout, and cannot repeat it under torch.vmap; call the layer "
              "inside the torch.func transform too");
  settings.seed = is_random_state(settings.seed) ? seeds.select(1, 0) : seeds;
  return settings;
}

TensorPair attention_batched(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                             const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                             double dropout, const OptionalTensor& seed) {
  const Vmap vmap;
  if (!vmap.maps({query, key, value, or_undefined(seed), or_undefined(mask)}))
    return attention_operator(mask, query, key, value, spec, heads, scale, dropout, seed);
  const auto [queries, keys, values] = in_rows(vmap, Qkv{query, key, value});
  const OptionalTensor seeds = present(seed) ? OptionalTensor(vmap.stacked(*seed).flatten()) : std::nullopt;
  const auto [output, log_sum] =
      attention_operator(in_rows(vmap, mask), queries, keys, values, spec, heads, scale, dropout, seeds);
  return {vmap.from_rows(output), vmap.from_rows(log_sum)};
}

// A fused kernel would draw differently for each entry of the map, so the seed decides.
TensorTriple attention_with_dropout_batched(const OptionalTensor& mask, const at::Tensor& query,
                                            const at::Tensor& key, const at::Tensor& value,
                                            std::string_view spec, int64_t heads, double scale,
                                            double dropout, const at::Tensor& seed) {
  const auto [output, log_sum] =
      attention_batched(mask, query, key, value, spec, heads, scale, dropout, seed);
  return {output, log_sum, hashed_random_state(query, {attention_plan(spec), heads, scale, dropout, seed})};
}

TensorTriple attention_backward_batched(const OptionalTensor& mask, const at::Tensor& grad_output,
                                        at::TensorList saved, std::string_view spec, int64_t heads,
                                        double scale, double dropout, const OptionalTensor& seed) {
  const Vmap vmap;
  if (!vmap.maps(saved) && !vmap.maps({grad_output, or_undefined(seed), or_undefined(mask)}))
    return attention_backward_operator(mask, grad_output, saved, spec, heads, scale, dropout, seed);
  const SavedAttention one = SavedAttention::from_list(saved);
  const auto [of_query, of_key, of_value] = attention_gradients(
      vmap.in_rows(grad_output),
      {in_rows(vmap, one.inputs), vmap.in_rows(one.output), vmap.in_rows(one.log_sum), one.value_is_key},
      in_rows(vmap, AttentionSettings{attention_plan(spec), heads, scale, dropout, seed, mask}));
  return {vmap.from_rows(of_query), vmap.from_rows(of_key),
          one.value_is_key ? of_value : vmap.from_rows(of_value)};
}

at::Tensor tangent_batched(const Qkv& inputs, const Qkv& tangents, const AttentionSettings& settings) {
  const Vmap vmap;
  if (!vmap.maps(inputs) && !vmap.maps(tangents) && !maps(vmap, settings))
    return attention_tangent(inputs, tangents, settings);
  return vmap.from_rows(
      attention_tangent(in_rows(vmap, inputs), in_rows(vmap, tangents), in_rows(vmap, settings)));
}

SecondDerivatives second_derivatives_batched(const at::Tensor& grad_output, const Qkv& inputs,
                                             const Qkv& tangents, const AttentionSettings& settings) {
  const Vmap vmap;
  if (!vmap.maps(inputs) && !vmap.maps(tangents) && !vmap.maps(grad_output) && !maps(vmap, settings))
    return second_derivatives(grad_output, inputs, tangents, settings);
  const SecondDerivatives of = second_derivatives(vmap.in_rows(grad_output), in_rows(vmap, inputs),
                                                  in_rows(vmap, tangents), in_rows(vmap, settings));
  return {vmap.from_rows(of.query), vmap.from_rows(of.key), vmap.from_rows(of.value),
          vmap.from_rows(of.grad_output)};
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, FuncTorchBatched, library) {
  implement_with_mask<attention_batched>(library, "attention", c10::DispatchKey::FuncTorchBatched);
  implement_with_mask<attention_with_dropout_batched>(library, "attention_with_dropout",
                                                      c10::DispatchKey::FuncTorchBatched);
  implement_with_mask<attention_backward_batched>(library, "attention_backward",
                                                  c10::DispatchKey::FuncTorchBatched);
  implement_with_mask<TangentKernels<tangent_batched>::fused>(library, "attention_tangent",
                                                              c10::DispatchKey::FuncTorchBatched);
  library.impl("_attention_tangent_in_blocks", TangentKernels<tangent_batched>::in_blocks);
  library.impl("_attention_second_derivatives", second_derivatives_kernel<second_derivatives_batched>);
}

}  // namespace discosphere::detail
