// Derivatives of attention: the first on the fused kernels, the higher ones block by block.
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/bridge/memory_layout.h>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

void save(AutogradContext* context, const AttentionSettings& settings) {
  auto& saved = context->saved_data;
  saved["spec"] = settings.plan->json;
  saved["heads"] = settings.heads;
  saved["scale"] = settings.scale;
  saved["dropout"] = settings.dropout;
  saved["seed"] = settings.seed;
}

AttentionSettings load(AutogradContext* context) {
  auto& saved = context->saved_data;
  return {attention_plan(saved["spec"].toStringRef()), saved["heads"].toInt(), saved["scale"].toDouble(),
          saved["dropout"].toDouble(), saved["seed"].toOptional<at::Tensor>()};
}

TensorTriple gradients(const at::Tensor& grad, at::TensorList saved, const AttentionSettings& settings) {
  return attention_backward_operator(grad, saved, settings.plan->json, settings.heads, settings.scale,
                                     settings.dropout, settings.seed);
}

struct SphericalAttention : torch::autograd::Function<SphericalAttention> {
  // `draws` picks attention_with_dropout, whose random state is then a third result.
  static variable_list forward(AutogradContext* context, const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, AttentionSettings settings, bool draws) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const std::string& spec = settings.plan->json;
    variable_list results(draws ? 3 : 2);
    if (draws) {
      std::tie(results[0], results[1], results[2]) =
          attention_with_dropout_operator(query, key, value, spec, settings.heads, settings.scale,
                                          settings.dropout, settings.seed.value_or(at::Tensor()));
      settings.seed = results[2];
    } else {
      std::tie(results[0], results[1]) = attention_operator(query, key, value, spec, settings.heads,
                                                            settings.scale, settings.dropout, settings.seed);
    }
    save(context, settings);
    context->save_for_backward(value.is_same(key) ? variable_list{query, key, results[0], results[1]}
                                                  : variable_list{query, key, value, results[0], results[1]});
    context->mark_non_differentiable({results.begin() + 1, results.end()});
    context->set_materialize_grads(false);
    return results;
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    if (!grads[0].defined()) return variable_list(5);
    const variable_list saved = context->get_saved_variables();
    const auto [query, key, value] = gradients(grads[0], saved, load(context));
    return {query, key, value_is_key(saved) ? at::Tensor() : value, {}, {}};
  }
};

// The saved output and log_sum only spare work. They are functions of query, key and value, whose
// derivatives below take that into account.
struct SphericalAttentionGradients : torch::autograd::Function<SphericalAttentionGradients> {
  struct Results {
    at::Tensor output;
    at::Tensor log_sum;
  };

  static variable_list forward(AutogradContext* context, const at::Tensor& query, const at::Tensor& key,
                               const at::Tensor& value, const at::Tensor& grad, const Results& results,
                               const AttentionSettings& settings) {
    save(context, settings);
    context->save_for_backward({query, key, value, grad});
    context->set_materialize_grads(false);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto [of_query, of_key, of_value] =
        gradients(grad, {query, key, value, results.output, results.log_sum}, settings);
    return {of_query, of_key, of_value};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    const auto [query, key, value, grad] = second_derivatives_in_blocks(
        saved[3], {saved[0], saved[1], saved[2]}, {grads[0], grads[1], grads[2]}, load(context));
    return {query, key, value, grad, {}, {}};
  }
};

variable_list attend_differentiably(const Qkv& inputs, const AttentionSettings& settings, bool draws) {
  const auto [query, key, value] = keeping_layout(inputs);
  return SphericalAttention::apply(query, key, value, settings, draws);
}

std::tuple<at::Tensor, at::Tensor> attention_autograd(const at::Tensor& query, const at::Tensor& key,
                                                      const at::Tensor& value, std::string_view spec,
                                                      int64_t heads, double scale, double dropout,
                                                      const OptionalTensor& seed) {
  const variable_list results = attend_differentiably(
      {query, key, value}, {attention_plan(spec), heads, scale, dropout, seed}, /*draws=*/false);
  return {results[0], results[1]};
}

TensorTriple attention_with_dropout_autograd(const at::Tensor& query, const at::Tensor& key,
                                             const at::Tensor& value, std::string_view spec, int64_t heads,
                                             double scale, double dropout, const at::Tensor& seed) {
  const variable_list results = attend_differentiably(
      {query, key, value}, {attention_plan(spec), heads, scale, dropout, seed}, /*draws=*/true);
  return {results[0], results[1], results[2]};
}

TensorTriple attention_backward_autograd(const at::Tensor& grad_output, at::TensorList saved,
                                         std::string_view spec, int64_t heads, double scale, double dropout,
                                         const OptionalTensor& seed) {
  if (!at::GradMode::is_enabled() && value_is_key(saved)) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return attention_backward_operator(grad_output, saved, spec, heads, scale, dropout, seed);
  }
  const variable_list all = with_value(saved);
  const variable_list results = SphericalAttentionGradients::apply(
      all[0], all[1], all[2], keeping_layout(grad_output),
      SphericalAttentionGradients::Results{all[3], all[4]},
      AttentionSettings{attention_plan(spec), heads, scale, dropout, seed});
  if (value_is_key(saved)) return {results[0], results[1].add(results[2]), grad_output.new_empty({0})};
  return {results[0], results[1], results[2]};
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, Autograd, library) {
  library.impl("attention", attention_autograd);
  library.impl("attention_with_dropout", attention_with_dropout_autograd);
  library.impl("attention_backward", attention_backward_autograd);
}

}  // namespace discosphere::detail
