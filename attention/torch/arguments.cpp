#include <discosphere/attention/torch/arguments.h>

#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/masks.h>

#include <ATen/ops/empty.h>

namespace discosphere::detail {

void check_on_grids(const Qkv& fields, const AttentionPlan& plan, const char* key_name,
                    const char* value_name) {
  const GridSize in = size_of(plan.spec.in_grid);
  const GridSize out = size_of(plan.spec.out_grid);
  check_field(fields[0], "query", out.nlat, out.nlon);
  check_field(fields[1], key_name, in.nlat, in.nlon);
  check_field(fields[2], value_name, in.nlat, in.nlon);
}

AttentionSettings checked_settings(const OptionalTensor& mask, const Qkv& inputs, std::string_view spec,
                                   int64_t heads, double scale, double dropout, const OptionalTensor& seed) {
  const auto plan = attention_plan(spec);
  const auto& [query, key, value] = inputs;
  check_on_grids(inputs, *plan);
  check_same_type_and_device(key, "key", query, "query");
  check_same_type_and_device(value, "value", query, "query");
  TORCH_CHECK(key.sym_size(0) == query.sym_size(0) && value.sym_size(0) == query.sym_size(0),
              "query, key and value have batches of ", query.sym_size(0), ", ", key.sym_size(0), " and ",
              value.sym_size(0), "; expected one size");
  TORCH_CHECK(key.sym_size(1) == query.sym_size(1), "key has ", key.sym_size(1), " channels; expected ",
              query.sym_size(1), ", as in query");
  TORCH_CHECK(heads >= 1 && key.sym_size(1) % heads == 0 && value.sym_size(1) % heads == 0, "heads is ",
              heads, "; expected a positive divisor of the ", key.sym_size(1), " key and ", value.sym_size(1),
              " value channels");
  check_scale(scale);
  check_dropout(dropout);
  if (dropout > 0) {
    TORCH_CHECK(!plan->is_local(), "dropout is ", dropout, "; neighbourhood attention has none, so pass 0");
    TORCH_CHECK(present(seed) && seed->dim() <= 1 && seed->scalar_type() == at::kLong &&
                    seed->sym_numel() > 0 && query.sym_size(0) % seed->sym_numel() == 0,
                "dropout is ", dropout, " without a valid seed; pass an int64 scalar tensor");
  }
  if (present(mask)) {
    check_mask(*mask, key, "key");
    const std::vector<c10::SymInt> shape = shape_with_channels(key, 1);
    TORCH_CHECK(mask->sym_sizes() == c10::SymIntArrayRef(shape), "mask has shape ", mask->sym_sizes(),
                "; expected ", c10::SymIntArrayRef(shape));
  }
  return {plan, heads, scale, dropout, seed, mask};
}

AttentionSettings checked_backward_settings(const OptionalTensor& mask, const Qkv& inputs,
                                            std::string_view spec, int64_t heads, double scale,
                                            double dropout, const OptionalTensor& seed) {
  if (!is_random_state(seed)) return checked_settings(mask, inputs, spec, heads, scale, dropout, seed);
  const at::Tensor state = seed.value_or(at::Tensor());
  AttentionSettings settings =
      checked_settings(mask, inputs, spec, heads, scale, dropout, state.new_empty({}));
  const std::vector<c10::SymInt> shape = random_state_shape(inputs[0], settings);
  TORCH_CHECK(state.sym_sizes() == c10::SymIntArrayRef(shape) && state.device() == inputs[0].device(),
              "seed has shape ", state.sym_sizes(), " on ", state.device(), "; expected a scalar, or the ",
              c10::SymIntArrayRef(shape), " on ", inputs[0].device(),
              " that attention_with_dropout returned");
  settings.seed = state;
  return settings;
}

SavedAttention SavedAttention::from_list(at::TensorList saved) {
  TORCH_CHECK(saved.size() == 4 || saved.size() == 5, "saved has ", saved.size(),
              " tensors; expected query, key, value unless it is the key, output, log_sum");
  if (saved.size() == 4) return {{saved[0], saved[1], saved[1]}, saved[2], saved[3], true};
  return {{saved[0], saved[1], saved[2]}, saved[3], saved[4], false};
}

std::vector<at::Tensor> SavedAttention::listed() const {
  const auto& [query, key, value] = inputs;
  if (value_is_key) return {query, key, output, log_sum};
  return {query, key, value, output, log_sum};
}

TensorTriple attention_gradients(const at::Tensor& grad_output, const SavedAttention& saved,
                                 const AttentionSettings& settings) {
  return attention_backward_operator(settings.mask, grad_output, saved.listed(), settings.plan->json,
                                     settings.heads, settings.scale, settings.dropout, settings.seed);
}

TensorTriple as_results(const Qkv& grads, const SavedAttention& saved) {
  const auto& [query, key, value] = grads;
  const at::ScalarType type = saved.output.scalar_type();
  if (!saved.value_is_key) return {as_field(query, type), as_field(key, type), as_field(value, type)};
  return {as_field(query, type), as_field(value.is_same(key) ? key : key.add(value), type),
          at::empty({0}, saved.output.options())};
}

SavedAttention checked_saved(const at::Tensor& grad_output, at::TensorList list, int64_t heads) {
  SavedAttention saved = SavedAttention::from_list(list);
  for (const at::Tensor& tensor : list) {
    check_floating(tensor, "a saved tensor");
    TORCH_CHECK(tensor.dim() == 4, "a saved tensor has shape ", tensor.sym_sizes(),
                "; expected four dimensions");
  }
  const auto& [query, key, value] = saved.inputs;
  const auto check = [&](const at::Tensor& tensor, const char* name, const c10::SymInt& channels,
                         at::ScalarType type) {
    const auto shape = shape_with_channels(query, channels);
    check_floating(tensor, name);
    TORCH_CHECK(tensor.sym_sizes() == c10::SymIntArrayRef(shape) && tensor.scalar_type() == type &&
                    tensor.device() == query.device(),
                name, " is ", tensor.scalar_type(), tensor.sym_sizes(), " on ", tensor.device(),
                "; expected ", type, c10::SymIntArrayRef(shape), " on ", query.device());
  };
  check(grad_output, "grad_output", value.sym_size(1), query.scalar_type());
  check(saved.output, "output", value.sym_size(1), query.scalar_type());
  check(saved.log_sum, "log_sum", heads, sum_type(query.scalar_type()));
  return saved;
}

TensorPair empty_results(const Qkv& inputs, int64_t heads) {
  return {empty_field(shape_with_channels(inputs[0], inputs[2].sym_size(1)), inputs[0].options()),
          empty_field(shape_with_channels(inputs[0], heads), sum_options(inputs[0]))};
}

Qkv empty_gradients(const Qkv& inputs, bool shared) {
  const at::Tensor of_key = empty_field_like(inputs[1]);
  return {empty_field_like(inputs[0]), of_key, shared ? of_key : empty_field_like(inputs[2])};
}

}  // namespace discosphere::detail
