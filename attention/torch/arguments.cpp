#include <discosphere/attention/torch/arguments.h>

#include <discosphere/attention/torch/random_state.h>

#include <ATen/ops/empty.h>

namespace discosphere::detail {
namespace {

std::vector<c10::SymInt> shape_with_channels(const at::Tensor& field, const c10::SymInt& channels) {
  return {field.sym_size(0), channels, field.sym_size(2), field.sym_size(3)};
}

at::TensorOptions sum_options(const at::Tensor& tensor) {
  return tensor.options().dtype(sum_type(tensor.scalar_type()));
}

}  // namespace

AttentionSettings checked_settings(const Qkv& inputs, std::string_view spec, int64_t heads, double scale,
                                   double dropout, const OptionalTensor& seed) {
  const auto plan = attention_plan(spec);
  const auto& [query, key, value] = inputs;
  const GridSize in = size_of(plan->spec.in_grid);
  check_field(query, "query", plan->spec.out_grid.nlat(), plan->spec.out_grid.nlon());
  check_field(key, "key", in.nlat, in.nlon);
  check_field(value, "value", in.nlat, in.nlon);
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
    TORCH_CHECK(!plan->footprint, "dropout is ", dropout, "; neighbourhood attention has none, so pass 0");
    TORCH_CHECK(present(seed) && seed->dim() == 0 && seed->scalar_type() == at::kLong, "dropout is ", dropout,
                " without a valid seed; pass an int64 scalar tensor");
  }
  return {plan, heads, scale, dropout, seed};
}

AttentionSettings checked_backward_settings(const Qkv& inputs, std::string_view spec, int64_t heads,
                                            double scale, double dropout, const OptionalTensor& seed) {
  if (!is_random_state(seed)) return checked_settings(inputs, spec, heads, scale, dropout, seed);
  const at::Tensor state = seed.value_or(at::Tensor());
  AttentionSettings settings = checked_settings(inputs, spec, heads, scale, dropout, state.new_empty({}));
  const std::vector<c10::SymInt> shape = random_state_shape(inputs[0], settings);
  TORCH_CHECK(state.sym_sizes() == c10::SymIntArrayRef(shape) && state.device() == inputs[0].device(),
              "seed has shape ", state.sym_sizes(), " on ", state.device(), "; expected a scalar, or the ",
              c10::SymIntArrayRef(shape), " on ", inputs[0].device(),
              " that attention_with_dropout returned");
  settings.seed = state;
  return settings;
}

std::vector<at::Tensor> with_value(at::TensorList saved) {
  TORCH_CHECK(saved.size() == 4 || saved.size() == 5, "saved has ", saved.size(),
              " tensors; expected query, key, value unless it is the key, output, log_sum");
  return {saved[0], saved[1], saved[saved.size() - 3], saved[saved.size() - 2], saved.back()};
}

TensorTriple as_results(Qkv grads, at::TensorList saved, at::ScalarType type) {
  if (value_is_key(saved)) {
    if (!grads[2].is_same(grads[1])) grads[1] = grads[1].add(grads[2]);
    return {as_field(grads[0], type), as_field(grads[1], type),
            at::empty({0}, grads[0].options().dtype(type))};
  }
  return {as_field(grads[0], type), as_field(grads[1], type), as_field(grads[2], type)};
}

Qkv checked_saved(const at::Tensor& grad_output, at::TensorList given, int64_t heads) {
  const std::vector<at::Tensor> saved = with_value(given);
  for (const at::Tensor& tensor : saved) {
    check_floating(tensor, "a saved tensor");
    TORCH_CHECK(tensor.dim() == 4, "a saved tensor has shape ", tensor.sym_sizes(),
                "; expected four dimensions");
  }
  const auto check = [&](const at::Tensor& tensor, const char* name, const c10::SymInt& channels,
                         at::ScalarType type) {
    const auto shape = shape_with_channels(saved[0], channels);
    check_floating(tensor, name);
    TORCH_CHECK(tensor.sym_sizes() == c10::SymIntArrayRef(shape) && tensor.scalar_type() == type &&
                    tensor.device() == saved[0].device(),
                name, " is ", tensor.scalar_type(), tensor.sym_sizes(), " on ", tensor.device(),
                "; expected ", type, c10::SymIntArrayRef(shape), " on ", saved[0].device());
  };
  check(grad_output, "grad_output", saved[2].sym_size(1), saved[0].scalar_type());
  check(saved[3], "output", saved[2].sym_size(1), saved[0].scalar_type());
  check(saved[4], "log_sum", heads, sum_type(saved[0].scalar_type()));
  return {saved[0], saved[1], saved[2]};
}

std::tuple<at::Tensor, at::Tensor> empty_results(const Qkv& inputs, int64_t heads) {
  return {empty_field(shape_with_channels(inputs[0], inputs[2].sym_size(1)), inputs[0].options()),
          empty_field(shape_with_channels(inputs[0], heads), sum_options(inputs[0]))};
}

Qkv empty_gradients(const Qkv& inputs, bool shared) {
  const auto like = [](const at::Tensor& field) { return empty_field(field.sym_sizes(), field.options()); };
  const at::Tensor of_key = like(inputs[1]);
  return {like(inputs[0]), of_key, shared ? of_key : like(inputs[2])};
}

}  // namespace discosphere::detail
