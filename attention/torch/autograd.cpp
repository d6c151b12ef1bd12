// Derivatives of attention f: the first on the fused kernels, the higher ones block by block.
//
// With J for f's Jacobian, the gradients are Jᵀg and the tangent is J t. Both are derivatives of ⟨g, J t⟩, so
// each one's derivatives are the other, and the product of t with the Hessian of ⟨g, f⟩.
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/blocks.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/second_derivatives.h>
#include <discosphere/attention/torch/tangent.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/masked_operators.h>
#include <discosphere/bridge/memory_layout.h>

#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

// A rule finds the seed and the mask among its saved tensors, since they differ from call to call.
struct ConstantSettings {
  explicit ConstantSettings(AttentionSettings given) : settings(std::move(given)) {
    settings.seed.reset();
    settings.mask.reset();
  }

  std::vector<c10::IValue> constants() const {
    return {settings.plan->json, settings.heads, settings.scale, settings.dropout};
  }
  AttentionSettings with(const at::Tensor& seed, const at::Tensor& mask) const {
    AttentionSettings all = settings;
    all.seed = if_defined(seed);
    all.mask = if_defined(mask);
    return all;
  }

  AttentionSettings settings;
};

Qkv primals_of(const Qkv& fields) {
  return map_distinct(fields, [](const at::Tensor& field) { return dual_of(field).primal; });
}

// Zeros for a field that has none.
Qkv tangents_of(const Qkv& fields) {
  return map_distinct(fields, [](const at::Tensor& field) {
    const Dual dual = dual_of(field);
    return dual.tangent.defined() ? dual.tangent : at::zeros_like(field);
  });
}

void record_attention(const Qkv& inputs, const at::Tensor& output, const at::Tensor& log_sum,
                      const AttentionSettings& settings) {
  const auto& [query, key, value] = inputs;
  if (needs_gradient(inputs)) {
    const ConstantSettings kept(settings);
    Tensors saved = SavedAttention{inputs, output.detach(), log_sum, value.is_same(key)}.listed();
    saved.insert(saved.end(), {or_undefined(settings.seed), or_undefined(settings.mask)});
    set_backward({"AttentionS2Backward", {query, key, value}, {output}, saved, kept.constants()},
                 [kept](const Backward& call) -> Tensors {
                   const at::TensorList all = call.saved;
                   const auto forward = SavedAttention::from_list(all.slice(0, all.size() - 2));
                   const auto [seed, mask] = unpack<2>(all.slice(all.size() - 2));
                   const auto [of_query, of_key, of_value] =
                       attention_gradients(call.grads.front(), forward, kept.with(seed, mask));
                   return {of_query, of_key, only_if(!forward.value_is_key, of_value)};
                 });
  }
  if (has_tangent(inputs))
    set_tangent(output, attention_tangent(primals_of(inputs), tangents_of(inputs), settings));
}

TensorPair attention_autograd(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                              const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                              double dropout, const OptionalTensor& seed) {
  const auto [output, log_sum] = below_autograd(
      [&] { return attention_operator(mask, query, key, value, spec, heads, scale, dropout, seed); });
  record_attention({query, key, value}, output, log_sum,
                   {attention_plan(spec), heads, scale, dropout, seed, mask});
  return {output, log_sum};
}

TensorTriple attention_with_dropout_autograd(const OptionalTensor& mask, const at::Tensor& query,
                                             const at::Tensor& key, const at::Tensor& value,
                                             std::string_view spec, int64_t heads, double scale,
                                             double dropout, const at::Tensor& seed) {
  const auto [output, log_sum, state] = below_autograd([&] {
    return attention_with_dropout_operator(mask, query, key, value, spec, heads, scale, dropout, seed);
  });
  record_attention({query, key, value}, output, log_sum,
                   {attention_plan(spec), heads, scale, dropout, state, mask});
  return {output, log_sum, state};
}

// The saved output and log_sum only spare work. They are functions of query, key and value, whose
// derivatives here take that into account.
TensorTriple attention_backward_autograd(const OptionalTensor& mask, const at::Tensor& grad_output,
                                         at::TensorList saved, std::string_view spec, int64_t heads,
                                         double scale, double dropout, const OptionalTensor& seed) {
  const auto [grad_query, grad_key, grad_value] = below_autograd([&] {
    return attention_backward_operator(mask, grad_output, saved, spec, heads, scale, dropout, seed);
  });
  const SavedAttention forward = SavedAttention::from_list(saved);
  const bool shared = forward.value_is_key;
  const auto& [query, key, value] = forward.inputs;
  const Tensors inputs{query, key, value, grad_output};
  if (!needs_gradient(inputs) && !has_tangent(inputs)) return {grad_query, grad_key, grad_value};

  const AttentionSettings settings{attention_plan(spec), heads, scale, dropout, seed, mask};
  if (needs_gradient(inputs)) {
    const ConstantSettings kept(settings);
    std::vector<c10::IValue> constants = kept.constants();
    constants.emplace_back(shared);
    set_backward({"AttentionS2GradientsBackward",
                  inputs,
                  {grad_query, grad_key, grad_value},
                  {query, key, value, grad_output, or_undefined(seed), or_undefined(mask)},
                  constants},
                 [kept, shared](const Backward& call) -> Tensors {
                   const auto [q, k, v, g, saved_seed, saved_mask] = unpack<6>(call.saved);
                   const auto [along_query, along_key, along_value] = unpack<3>(call.grads);
                   const SecondDerivatives of = second_derivatives(
                       g, {q, k, v}, {along_query, along_key, shared ? along_key : along_value},
                       kept.with(saved_seed, saved_mask));
                   return {of.query, of.key, of.value, of.grad_output};
                 });
  }
  if (has_tangent(inputs)) {
    const Dual grad = dual_of(grad_output);
    const Qkv primals = primals_of(forward.inputs);
    SecondDerivatives second;
    if (has_tangent(forward.inputs))
      second = second_derivatives(grad.primal, primals, tangents_of(forward.inputs), settings);
    const auto [of_query, of_key, of_value] =
        grad.tangent.defined()
            ? attention_gradients(grad.tangent, {primals, forward.output, forward.log_sum, shared}, settings)
            : TensorTriple();
    set_tangent(grad_query, sum_of(of_query, second.query));
    set_tangent(grad_key, sum_of(of_key, sum_of(second.key, only_if(shared, second.value))));
    if (!shared) set_tangent(grad_value, sum_of(of_value, second.value));
  }
  return {grad_query, grad_key, grad_value};
}

// The tangent's operator has kept neither the output nor its log-sum-exp.
TensorTriple gradients_from_inputs(const at::Tensor& grad, const Qkv& inputs,
                                   const AttentionSettings& settings) {
  const auto& [query, key, value] = inputs;
  if (was_drawn_by_fused_kernel(settings)) {
    const auto [of_query, of_key, of_value] = gradients_in_blocks(grad, inputs, settings);
    return {of_query.to(grad.scalar_type()), of_key.to(grad.scalar_type()), of_value.to(grad.scalar_type())};
  }
  const auto [output, log_sum] =
      attention_operator(settings.mask, query.detach(), key.detach(), value.detach(), settings.plan->json,
                         settings.heads, settings.scale, settings.dropout, if_defined(hash_seeds(settings)));
  return attention_gradients(grad, {inputs, output, log_sum, /*value_is_key=*/false}, settings);
}

Tensors gradients_of_tangent(const ConstantSettings& kept, const Backward& call) {
  const auto [query, key, value, query_tangent, key_tangent, value_tangent, seed, mask] =
      unpack<8>(call.saved);
  const at::Tensor& grad = call.grads.front();
  const SecondDerivatives second = second_derivatives(
      grad, {query, key, value}, {query_tangent, key_tangent, value_tangent}, kept.with(seed, mask));
  const auto [of_query, of_key, of_value] =
      gradients_from_inputs(grad, {query, key, value}, kept.with(seed, mask));
  return {second.query, second.key, second.value, of_query, of_key, of_value};
}

at::Tensor tangent_autograd(const Qkv& fields, const Qkv& tangents, const AttentionSettings& settings) {
  if (has_tangent(fields) || has_tangent(tangents)) return tangent_in_blocks(fields, tangents, settings);
  at::Tensor result = below_autograd([&] { return attention_tangent(fields, tangents, settings); });
  Tensors inputs(fields.begin(), fields.end());
  inputs.insert(inputs.end(), tangents.begin(), tangents.end());
  if (needs_gradient(inputs)) {
    const ConstantSettings kept(settings);
    Tensors saved = inputs;
    saved.insert(saved.end(), {or_undefined(settings.seed), or_undefined(settings.mask)});
    set_backward({"AttentionS2TangentBackward", inputs, {result}, saved, kept.constants()},
                 [kept](const Backward& call) { return gradients_of_tangent(kept, call); });
  }
  return result;
}

// Autograd finds the next derivatives from the blocks' ordinary operations.
SecondDerivatives second_derivatives_autograd(const at::Tensor& grad_output, const Qkv& fields,
                                              const Qkv& tangents, const AttentionSettings& settings) {
  const auto is_recorded = [](at::TensorList inputs) {
    return needs_gradient(inputs) || has_tangent(inputs);
  };
  if (is_recorded(grad_output) || is_recorded(fields) || is_recorded(tangents))
    return second_derivatives_in_blocks(grad_output, fields, tangents, settings);
  return below_autograd([&] { return second_derivatives(grad_output, fields, tangents, settings); });
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, Autograd, library) {
  implement_with_mask<attention_autograd>(library, "attention", c10::DispatchKey::Autograd);
  implement_with_mask<attention_with_dropout_autograd>(library, "attention_with_dropout",
                                                       c10::DispatchKey::Autograd);
  implement_with_mask<attention_backward_autograd>(library, "attention_backward", c10::DispatchKey::Autograd);
  implement_with_mask<TangentKernels<tangent_autograd>::fused>(library, "attention_tangent",
                                                               c10::DispatchKey::Autograd);
  library.impl("_attention_tangent_in_blocks", TangentKernels<tangent_autograd>::in_blocks);
  library.impl("_attention_second_derivatives", second_derivatives_kernel<second_derivatives_autograd>);
}

}  // namespace discosphere::detail
