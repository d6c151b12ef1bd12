#include <discosphere/attention/torch/layer.h>

#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/conditioning.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/project.h>
#include <discosphere/attention/torch/projected.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/attention/torch/unread_points.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>

#include <ATen/ExpandUtils.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <torch/library.h>

#include <limits>

namespace discosphere::detail {
namespace {

struct Projection {
  const char* name;
  at::Tensor field;
  at::Tensor weight;
  OptionalTensor bias;
};

void check_projection(const Projection& projection, const c10::SymInt& channels) {
  const auto& [name, field, weight, bias] = projection;
  check_floating(weight, "a weight");
  TORCH_CHECK(weight.dim() == 4 && weight.sym_size(2) == 1 && weight.sym_size(3) == 1, "the weight for ",
              name, " has shape ", weight.sym_sizes(), "; expected (channels out, channels in, 1, 1)");
  TORCH_CHECK(channels == weight.sym_size(1), name, " has ", channels, " channels; expected ",
              weight.sym_size(1));
  check_bias(bias, weight);
}

// Projections of one and the same field run as one.
std::vector<at::Tensor> project(const std::vector<Projection>& projections) {
  std::vector<at::Tensor> results(projections.size());
  for (size_t first = 0; first < projections.size(); ++first) {
    if (results[first].defined()) continue;
    const at::Tensor& field = projections[first].field;
    std::vector<size_t> members;
    std::vector<at::Tensor> weights;
    std::vector<at::Tensor> biases;
    std::vector<c10::SymInt> widths;
    for (size_t i = first; i < projections.size(); ++i) {
      const auto& [name, other, weight, bias] = projections[i];
      if (!other.is_same(field)) continue;
      members.push_back(i);
      weights.push_back(weight.flatten(1));
      biases.push_back(present(bias) ? *bias : weight.new_zeros_symint({weight.sym_size(0)}));
      widths.push_back(weight.sym_size(0));
    }
    const auto joined = [](at::TensorList parts) {
      const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
      return at::cat(parts);
    };
    const std::vector<at::Tensor> outputs = project_operator(field, joined(weights), joined(biases), widths);
    for (size_t i = 0; i < members.size(); ++i) results[members[i]] = outputs[i];
  }
  return results;
}

// In the type of sums. The ε is float32's for every type, so that casting a model does not change what it
// computes.
at::Tensor rms_normalized(const at::Tensor& field, const at::Tensor& gain, int64_t heads) {
  check_floating(gain, "a QK-norm weight");
  TORCH_CHECK(gain.dim() == 1 && gain.sym_size(0) * heads == field.sym_size(1), "a QK-norm weight has shape ",
              gain.sym_sizes(), "; expected one number for each of a head's channels, of ", field.sym_size(1),
              " in ", heads, " heads");
  const at::ScalarType type = sum_type(field.scalar_type());
  const at::Tensor rows = field.permute({0, 2, 3, 1}).unflatten(3, {heads, -1}).to(type);
  const at::Tensor inverse =
      (rows.square().mean(-1, /*keepdim=*/true) + std::numeric_limits<float>::epsilon()).rsqrt();
  return (rows * inverse * (gain.to(type) + 1)).flatten(3).permute({0, 3, 1, 2});
}

// A scale with several entries broadcasts as it does in torch-harmonics: over (batch, lat, lon, channels) in
// neighbourhood attention, and over (batch, heads, points, width) in global attention.
at::Tensor scaled(const at::Tensor& query, const at::Tensor& scale, const AttentionSettings& settings) {
  TORCH_CHECK(!scale.is_complex(), "scale has type ", scale.scalar_type(), "; expected a real one");
  const bool local = settings.plan->is_local();
  const at::Tensor rows = local ? query.permute({0, 2, 3, 1}) : split_heads(query, settings.heads);
  TORCH_CHECK(at::is_expandable_to(scale.sym_sizes(), rows.sym_sizes()), "scale has shape ",
              scale.sym_sizes(), "; expected one number, or a shape that broadcasts to ", rows.sym_sizes());
  const at::Tensor product = (rows * scale).to(query.scalar_type());
  return local ? product.permute({0, 3, 1, 2}) : join_heads(product, settings.plan->spec.out_grid);
}

// With one head, and nothing between the projections and the softmax, keys and values need no projection:
//
//   (Q x + a) · (K y + b) = (KᵀQ x + Kᵀa) · y + a term that is the same for all of a query's keys
//   P Σ share · (V y + c) + d = PV Σ share · y + (P c + d), since the shares sum to 1 in any disk with a key
//
// That halves the projections. It pays unless the inputs are wider than what they are projected to. It also
// rounds before a bias can take off the inputs' mean, which is too coarse in 16 bits or for a large mean.
bool can_merge(const Qkv& inputs, const AttentionParameters& parameters, const AttentionSettings& settings) {
  const auto widens = [](const at::Tensor& weight) { return weight.sym_size(1) <= weight.sym_size(0); };
  const auto has_large_mean = [&](size_t i) {
    const bool is_hidden = settings.plan->is_local() && (i > 0 || inputs[0].is_same(inputs[1]));
    return (i == 0 || !inputs[i].is_same(inputs[i - 1])) &&
           is_known_to_have_large_mean(inputs[i], is_hidden ? settings.mask : std::nullopt);
  };
  return settings.heads == 1 && at::elementSize(computing_type(parameters.weights[0])) > 2 &&
         settings.dropout == 0 && !settings.plan->allows_empty_disks() && !present(parameters.query_gain) &&
         !present(parameters.key_gain) &&
         (!present(parameters.learned_scale) || parameters.learned_scale->sym_numel() == 1) &&
         widens(parameters.weights[1]) && widens(parameters.weights[2]) && !has_large_mean(0) &&
         !has_large_mean(1) && !has_large_mean(2);
}

// The projection `first`, followed by a matrix and an offset.
void compose(Projection& first, const at::Tensor& matrix, const OptionalTensor& offset) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::ScalarType type = first.weight.scalar_type();
  const at::Tensor wide = matrix.to(sum_type(type));
  first.weight = wide.mm(first.weight.flatten(1).to(sum_type(type))).to(type).unsqueeze(2).unsqueeze(3);
  if (present(first.bias)) first.bias = wide.mv(first.bias->to(sum_type(type))).to(type);
  if (present(offset)) first.bias = present(first.bias) ? *first.bias + *offset : *offset;
}

// Without a norm, the key's bias adds the same to all of a query's scores, and changes nothing. It stays in
// the graph, to get a gradient of zero as optimizers expect.
OptionalTensor zeros_for_key_bias(const OptionalTensor& bias, const c10::SymInt& count) {
  return present(bias) ? OptionalTensor((bias->sum() * 0).expand_symint({count})) : std::nullopt;
}

// Adds `offset`, one number per channel, at the flagged points. As a matrix product, its gradient needs no
// field of its own.
at::Tensor add_where(const at::Tensor& field, const at::Tensor& flags, const at::Tensor& offset) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor rows = field.permute({0, 2, 3, 1});
  const at::Tensor column = flags.expand_as(field.narrow(1, 0, 1)).flatten().unsqueeze(1);
  return rows.flatten(0, 2)
      .addmm(column.to(field.scalar_type()), offset.unsqueeze(0))
      .view_as(rows)
      .permute({0, 3, 1, 2});
}

at::Tensor merged_layer(Projection query, const Projection& key, Projection value, const Projection& output,
                        const OptionalTensor& scale, const AttentionSettings& settings) {
  const bool masked = present(settings.mask);
  compose(query, key.weight.flatten(1).t(), zeros_for_key_bias(key.bias, key.weight.sym_size(1)));
  compose(value, output.weight.flatten(1), masked ? std::nullopt : output.bias);
  const at::Tensor merged_query = project({query})[0];
  const Attended attended = attend_projected(
      {present(scale) ? scaled(merged_query, *scale, settings) : merged_query, key.field, value.field},
      settings);
  value.field = attended.output;
  if (!masked) return project({value})[0];
  // Only a query with a key gets P c.
  const OptionalTensor offset = std::exchange(value.bias, output.bias);
  const at::Tensor result = project({value})[0];
  return present(offset) ? add_where(result, attended.has_keys, *offset) : result;
}

// An input that is not channels last is copied once, however often it is used.
Qkv checked_inputs(const Qkv& inputs, const AttentionPlan& plan) {
  check_on_grids(inputs, plan, kLayerKeyName, kLayerValueName);
  return map_distinct(inputs, [](const at::Tensor& input) {
    const at::Tensor kept = keeping_layout(input);
    // vmap knows no memory formats.
    return is_wrapped(kept) ? kept.movedim(1, -1).contiguous().movedim(-1, 1)
                            : kept.contiguous(at::MemoryFormat::ChannelsLast);
  });
}

AttentionParameters keeping_layouts(AttentionParameters parameters) {
  parameters.weights = keeping_layout(parameters.weights);
  for (OptionalTensor& bias : parameters.biases) bias = keeping_layout(bias);
  for (OptionalTensor* other : {&parameters.query_gain, &parameters.key_gain, &parameters.learned_scale})
    *other = keeping_layout(*other);
  return parameters;
}

at::Tensor masked_layer_operator(const OptionalTensor& mask, bool hides_query, at::TensorList inputs,
                                 at::TensorList weights, const c10::List<OptionalTensor>& biases,
                                 const OptionalTensor& query_gain, const OptionalTensor& key_gain,
                                 const OptionalTensor& learned_scale, std::string_view spec, int64_t heads,
                                 double scale, double dropout) {
  TORCH_CHECK(inputs.size() == 3, "there are ", inputs.size(), " inputs; expected query, key and value");
  AttentionSettings settings{attention_plan(spec), heads, scale, dropout, std::nullopt};
  const Qkv fields = apply_key_mask(unpack<3>(inputs), mask, hides_query, settings);
  return attention_layer(fields, listed_parameters(weights, biases, query_gain, key_gain, learned_scale),
                         settings);
}

at::Tensor attention_layer_operator(at::TensorList inputs, at::TensorList weights,
                                    const c10::List<OptionalTensor>& biases, const OptionalTensor& query_gain,
                                    const OptionalTensor& key_gain, const OptionalTensor& learned_scale,
                                    std::string_view spec, int64_t heads, double scale, double dropout) {
  return masked_layer_operator(std::nullopt, /*hides_query=*/false, inputs, weights, biases, query_gain,
                               key_gain, learned_scale, spec, heads, scale, dropout);
}

}  // namespace

AttentionParameters listed_parameters(at::TensorList weights, const c10::List<OptionalTensor>& biases,
                                      const OptionalTensor& query_gain, const OptionalTensor& key_gain,
                                      const OptionalTensor& learned_scale) {
  TORCH_CHECK(weights.size() == 4 && biases.size() == 4, "there are ", weights.size(), " weights and ",
              biases.size(), " biases; expected 4 of each");
  return {{weights[0], weights[1], weights[2], weights[3]},
          {biases.get(0), biases.get(1), biases.get(2), biases.get(3)},
          query_gain,
          key_gain,
          learned_scale};
}

Qkv with_two_axes(const Qkv& fields, const AttentionPlan& plan) {
  const auto& [query, key, value] = fields;
  const auto& [in, out, cutoff, convention] = plan.spec;
  const at::Tensor queries = with_two_axes(query, "query", out);
  const at::Tensor keys =
      key.is_same(query) && in.shape() == out.shape() ? queries : with_two_axes(key, kLayerKeyName, in);
  if (value.is_same(key)) return {queries, keys, keys};
  return {queries, keys,
          value.is_same(query) && in.shape() == out.shape() ? queries
                                                            : with_two_axes(value, kLayerValueName, in)};
}

at::Tensor attention_layer(const Qkv& fields, const AttentionParameters& parameters,
                           AttentionSettings settings) {
  const auto [weights, biases, query_gain, key_gain, learned_scale] = keeping_layouts(parameters);
  TORCH_CHECK(settings.heads >= 1, "heads is ", settings.heads, "; expected at least 1");
  const bool early = settings.plan->early_scaling;
  const Qkv inputs = without_unread_points(checked_inputs(fields, *settings.plan), settings, weights[0]);

  const auto& [query_field, key_field, value_field] = inputs;
  const auto& [query_weight, key_weight, value_weight, output_weight] = weights;
  const auto& [query_bias, key_bias, value_bias, output_bias] = biases;
  const OptionalTensor late_scale = early ? std::nullopt : learned_scale;
  const Projection of_query{
      "query", early && present(learned_scale) ? scaled(query_field, *learned_scale, settings) : query_field,
      early ? query_weight * std::exchange(settings.scale, 1.0) : query_weight, query_bias};
  Projection of_key{"key", key_field, key_weight, key_bias};
  const Projection of_value{"value", value_field, value_weight, value_bias};
  Projection last{"the attention's result", {}, output_weight, output_bias};
  for (const Projection& first : {of_query, of_key, of_value})
    check_projection(first, first.field.sym_size(1));
  check_projection(last, value_weight.sym_size(0));
  TORCH_CHECK(query_weight.sym_size(0) == key_weight.sym_size(0), "the weights for query and key give ",
              query_weight.sym_size(0), " and ", key_weight.sym_size(0),
              " channels; expected as many of each");
  if (can_merge(inputs, parameters, settings))
    return merged_layer(of_query, of_key, of_value, last, late_scale, settings);

  // Global attention's keys are centred before they are rounded to 16 bits: after their norm, or else before
  // their projection.
  const bool global = !settings.plan->is_local();
  if (!present(key_gain) && present(key_bias)) {
    const at::Tensor zeros = *zeros_for_key_bias(key_bias, key_weight.sym_size(0));
    of_key.bias = global ? zeros : zeros + key_bias->detach();  // it may be what centres them
  }
  if (!present(key_gain) && global) of_key.field = centred(key_field).rest;
  auto [query, key, value] = unpack<3>(project({of_query, of_key, of_value}));
  if (present(query_gain)) query = rms_normalized(query, *query_gain, settings.heads).to(query.scalar_type());
  if (present(key_gain)) {
    const at::Tensor normalized = rms_normalized(key, *key_gain, settings.heads);
    key = (global ? centred(normalized).rest : normalized).to(key.scalar_type());
  }
  if (present(late_scale)) query = scaled(query, *late_scale, settings);
  last.field = attend_projected({query, key, value}, settings).output;
  return project({last})[0];
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  const std::string arguments =
      "Tensor[] inputs, Tensor[] weights, Tensor?[] biases, Tensor? query_gain, Tensor? key_gain, "
      "Tensor? learned_scale, str spec, int heads, float scale, float dropout) -> Tensor";
  library.def(("attention_layer(" + arguments).c_str(), {at::Tag::pt2_compliant_tag});
  library.def(("masked_attention_layer(Tensor? mask, bool hides_query, " + arguments).c_str(),
              {at::Tag::pt2_compliant_tag});
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd, kBeforeTransforms}) {
    library.impl("attention_layer", key, attention_layer_operator);
    library.impl("masked_attention_layer", key, masked_layer_operator);
  }
}

}  // namespace discosphere::detail
