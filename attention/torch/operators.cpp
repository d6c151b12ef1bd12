#include <discosphere/attention/torch/operators.h>

#include <discosphere/attention/cpu/global.h>
#include <discosphere/attention/cpu/views.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/blocks.h>
#include <discosphere/attention/torch/conditioning.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/bridge/masked_operators.h>
#include <discosphere/bridge/threads.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

TensorPair attention_meta(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                          const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                          double dropout, const OptionalTensor& seed) {
  checked_settings(mask, {query, key, value}, spec, heads, scale, dropout, seed);
  return empty_results({query, key, value}, heads);
}

TensorTriple attention_with_dropout_meta(const OptionalTensor& mask, const at::Tensor& query,
                                         const at::Tensor& key, const at::Tensor& value,
                                         std::string_view spec, int64_t heads, double scale, double dropout,
                                         const at::Tensor& seed) {
  const AttentionSettings settings =
      checked_settings(mask, {query, key, value}, spec, heads, scale, dropout, seed);
  const auto [output, log_sum] = empty_results({query, key, value}, heads);
  return {output, log_sum, empty_random_state(query, settings)};
}

TensorTriple attention_backward_meta(const OptionalTensor& mask, const at::Tensor& grad_output,
                                     at::TensorList list, std::string_view spec, int64_t heads, double scale,
                                     double dropout, const OptionalTensor& seed) {
  const SavedAttention saved = checked_saved(grad_output, list, heads);
  const Qkv& inputs = saved.inputs;
  checked_backward_settings(mask, inputs, spec, heads, scale, dropout, seed);
  return as_results(empty_gradients(inputs, saved.value_is_key), saved);
}

TensorPair attend_locally(const Qkv& inputs, const AttentionSettings& settings) {
  const auto [output, log_sum] = empty_results(inputs, settings.heads);
  attend(kernel_inputs(inputs, settings, dense_key_mask(settings)), mutable_field_of(output),
         mutable_field_of(log_sum), flushing_executor());
  return {output, log_sum};
}

Qkv local_gradients(const at::Tensor& grad_output, const Qkv& inputs, const AttentionSettings& settings,
                    bool shared) {
  Qkv grads = empty_gradients(inputs, shared);
  attend_backward(kernel_inputs(inputs, settings, dense_key_mask(settings)),
                  kernel_gradients(grad_output, grads), flushing_executor());
  return grads;
}

TensorPair attention_cpu(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                         const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                         double dropout, const OptionalTensor& seed) {
  const Qkv inputs{query, key, value};
  const AttentionSettings settings = checked_settings(mask, inputs, spec, heads, scale, dropout, seed);
  if (query.numel() == 0) return empty_results(inputs, heads);
  const auto fused = settings.plan->is_local() ? attend_locally : attend_globally;
  const auto [output, log_sum] = fused(widened(inputs), settings);
  return {as_field(output, query.scalar_type()), widened(log_sum)};
}

TensorTriple attention_with_dropout_cpu(const OptionalTensor& mask, const at::Tensor& query,
                                        const at::Tensor& key, const at::Tensor& value, std::string_view spec,
                                        int64_t heads, double scale, double dropout, const at::Tensor& seed) {
  const AttentionSettings settings =
      checked_settings(mask, {query, key, value}, spec, heads, scale, dropout, seed);
  const auto [output, log_sum] = attention_cpu(mask, query, key, value, spec, heads, scale, dropout, seed);
  return {output, log_sum, hashed_random_state(query, settings)};
}

TensorTriple attention_backward_cpu(const OptionalTensor& mask, const at::Tensor& grad_output,
                                    at::TensorList list, std::string_view spec, int64_t heads, double scale,
                                    double dropout, const OptionalTensor& seed) {
  const SavedAttention saved = checked_saved(grad_output, list, heads);
  const Qkv& inputs = saved.inputs;
  const AttentionSettings settings =
      checked_backward_settings(mask, inputs, spec, heads, scale, dropout, seed);
  if (grad_output.numel() == 0) return as_results(empty_gradients(inputs, saved.value_is_key), saved);
  if (settings.plan->is_local())
    return as_results(local_gradients(widened(grad_output), widened(inputs), settings, saved.value_is_key),
                      saved);
  if (has_large_scores(saved.log_sum, grad_output.scalar_type()).item<bool>())
    return as_results(gradients_in_blocks(grad_output, inputs, settings), saved);
  return as_results(global_gradients(widened(grad_output), widened(inputs), widened(saved.output),
                                     widened(saved.log_sum), settings),
                    saved);
}

template <auto Operator, class Seed>
auto attention_autocast(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                        const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                        double dropout, const Seed& seed) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor cast_key = autocast(key);
  return Operator(mask, autocast(query), cast_key, value.is_same(key) ? cast_key : autocast(value), spec,
                  heads, scale, dropout, seed);
}

}  // namespace

TensorPair attention_operator(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                              const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                              double dropout, const OptionalTensor& seed) {
  static const OperatorWithMask<decltype(attention_operator)> handle("attention");
  return handle.call(mask, query, key, value, spec, heads, scale, dropout, seed);
}

TensorTriple attention_with_dropout_operator(const OptionalTensor& mask, const at::Tensor& query,
                                             const at::Tensor& key, const at::Tensor& value,
                                             std::string_view spec, int64_t heads, double scale,
                                             double dropout, const at::Tensor& seed) {
  static const OperatorWithMask<decltype(attention_with_dropout_operator)> handle("attention_with_dropout");
  return handle.call(mask, query, key, value, spec, heads, scale, dropout, seed);
}

TensorTriple attention_backward_operator(const OptionalTensor& mask, const at::Tensor& grad_output,
                                         at::TensorList saved, std::string_view spec, int64_t heads,
                                         double scale, double dropout, const OptionalTensor& seed) {
  static const OperatorWithMask<decltype(attention_backward_operator)> handle("attention_backward");
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return handle.call(mask, grad_output, saved, spec, heads, scale, dropout, seed);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  define_with_mask(
      library,
      "attention(Tensor query, Tensor key, Tensor value, str spec, int heads, float scale, float dropout, "
      "Tensor? seed) -> (Tensor, Tensor)");
  define_with_mask(
      library,
      "attention_with_dropout(Tensor query, Tensor key, Tensor value, str spec, int heads, float scale, "
      "float dropout, Tensor seed) -> (Tensor, Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
  define_with_mask(library,
                   "attention_backward(Tensor grad_output, Tensor[] saved, str spec, int heads, float scale, "
                   "float dropout, Tensor? seed) -> (Tensor, Tensor, Tensor)");
  implement_with_mask<attention_meta>(library, "attention", c10::DispatchKey::Meta);
  implement_with_mask<attention_cpu>(library, "attention", c10::DispatchKey::CPU);
  implement_with_mask<attention_with_dropout_meta>(library, "attention_with_dropout", c10::DispatchKey::Meta);
  implement_with_mask<attention_with_dropout_cpu>(library, "attention_with_dropout", c10::DispatchKey::CPU);
  for (const auto key : {c10::DispatchKey::AutocastCPU, c10::DispatchKey::AutocastCUDA}) {
    implement_with_mask<attention_autocast<attention_operator, OptionalTensor>>(library, "attention", key);
    implement_with_mask<attention_autocast<attention_with_dropout_operator, at::Tensor>>(
        library, "attention_with_dropout", key);
  }
  implement_with_mask<attention_backward_meta>(library, "attention_backward", c10::DispatchKey::Meta);
  implement_with_mask<attention_backward_cpu>(library, "attention_backward", c10::DispatchKey::CPU);
}

}  // namespace discosphere::detail
