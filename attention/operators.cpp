#include <discosphere/attention/operators.h>

#include <discosphere/attention/cpu/global.h>
#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/runtime/threads.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

using TensorPair = std::tuple<at::Tensor, at::Tensor>;

AttentionSettings checked_settings(const Qkv& inputs, std::string_view spec, int64_t heads, double scale,
                                   double dropout, const OptionalTensor& seed) {
  const auto neighborhood = shared_neighborhood(spec);
  const auto& [query, key, value] = inputs;
  const GridSize in = size_of(neighborhood->in_grid);
  check_field(query, "query", neighborhood->out_grid.nlat(), neighborhood->out_grid.nlon());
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
    TORCH_CHECK(!neighborhood->footprint, "dropout is ", dropout,
                "; neighbourhood attention has none, so pass 0");
    TORCH_CHECK(present(seed) && seed->dim() == 0 && seed->scalar_type() == at::kLong, "dropout is ", dropout,
                " without a valid seed; pass an int64 scalar tensor");
  }
  return {neighborhood, heads, scale, dropout, seed};
}

std::vector<c10::SymInt> shape_with_channels(const at::Tensor& field, const c10::SymInt& channels) {
  return {field.sym_size(0), channels, field.sym_size(2), field.sym_size(3)};
}

at::TensorOptions sum_options(const at::Tensor& tensor) {
  return tensor.options().dtype(sum_type(tensor.scalar_type()));
}

Qkv checked_saved(const at::Tensor& grad_output, at::TensorList saved, int64_t heads) {
  TORCH_CHECK(saved.size() == 5, "saved has ", saved.size(),
              " tensors; expected query, key, value, output, log_sum");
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

TensorPair empty_results(const Qkv& inputs, int64_t heads) {
  return {empty_field(shape_with_channels(inputs[0], inputs[2].sym_size(1)), inputs[0].options()),
          empty_field(shape_with_channels(inputs[0], heads), sum_options(inputs[0]))};
}

Qkv empty_gradients(const Qkv& inputs) {
  const auto like = [](const at::Tensor& field) { return empty_field(field.sym_sizes(), field.options()); };
  return {like(inputs[0]), like(inputs[1]), like(inputs[2])};
}

TensorPair attention_meta(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                          std::string_view spec, int64_t heads, double scale, double dropout,
                          const OptionalTensor& seed) {
  checked_settings({query, key, value}, spec, heads, scale, dropout, seed);
  return empty_results({query, key, value}, heads);
}

TensorTriple attention_backward_meta(const at::Tensor& grad_output, at::TensorList saved,
                                     std::string_view spec, int64_t heads, double scale, double dropout,
                                     const OptionalTensor& seed) {
  const Qkv inputs = checked_saved(grad_output, saved, heads);
  checked_settings(inputs, spec, heads, scale, dropout, seed);
  return std::tuple_cat(empty_gradients(inputs));
}

// Keys are read one number at a time, many times over, so 16-bit fields are widened once beforehand.
at::Tensor widened(const at::Tensor& field) { return as_field(field, sum_type(field.scalar_type())); }
Qkv widened(const Qkv& fields) { return {widened(fields[0]), widened(fields[1]), widened(fields[2])}; }

AttentionInputs kernel_inputs(const Qkv& inputs, const AttentionSettings& settings) {
  return {settings.neighborhood.get(), settings.heads,      settings.scale,
          field_of(inputs[0]),         field_of(inputs[1]), field_of(inputs[2])};
}

TensorPair attend_locally(const Qkv& inputs, const AttentionSettings& settings) {
  const auto [output, log_sum] = empty_results(inputs, settings.heads);
  attend(kernel_inputs(inputs, settings), mutable_field_of(output), mutable_field_of(log_sum),
         torch_executor());
  return {output, log_sum};
}

Qkv local_gradients(const at::Tensor& grad_output, const Qkv& inputs, const at::Tensor& output,
                    const at::Tensor& log_sum, const AttentionSettings& settings) {
  Qkv grads = empty_gradients(inputs);
  attend_backward(kernel_inputs(inputs, settings),
                  {field_of(output), field_of(log_sum), field_of(grad_output), mutable_field_of(grads[0]),
                   mutable_field_of(grads[1]), mutable_field_of(grads[2])},
                  torch_executor());
  return grads;
}

TensorPair attention_cpu(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                         std::string_view spec, int64_t heads, double scale, double dropout,
                         const OptionalTensor& seed) {
  const Qkv inputs{query, key, value};
  const AttentionSettings settings = checked_settings(inputs, spec, heads, scale, dropout, seed);
  if (query.numel() == 0) return empty_results(inputs, heads);
  const auto global = dropout > 0 ? attend_in_blocks : attend_globally;
  const auto [output, log_sum] =
      (settings.neighborhood->footprint ? attend_locally : global)(widened(inputs), settings);
  return {as_field(output, query.scalar_type()), widened(log_sum)};
}

TensorTriple attention_backward_cpu(const at::Tensor& grad_output, at::TensorList saved,
                                    std::string_view spec, int64_t heads, double scale, double dropout,
                                    const OptionalTensor& seed) {
  const Qkv inputs = checked_saved(grad_output, saved, heads);
  const AttentionSettings settings = checked_settings(inputs, spec, heads, scale, dropout, seed);
  if (grad_output.numel() == 0) return std::tuple_cat(empty_gradients(inputs));
  const auto fused = settings.neighborhood->footprint ? local_gradients : global_gradients;
  Qkv grads = dropout > 0 ? gradients_in_blocks(grad_output, inputs, settings)
                          : fused(widened(grad_output), widened(inputs), widened(saved[3]), widened(saved[4]),
                                  settings);
  for (at::Tensor& grad : grads) grad = as_field(grad, grad_output.scalar_type());
  return std::tuple_cat(grads);
}

TensorPair attention_autocast(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                              std::string_view spec, int64_t heads, double scale, double dropout,
                              const OptionalTensor& seed) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return attention_operator(autocast(query), autocast(key), autocast(value), spec, heads, scale, dropout,
                            seed);
}

}  // namespace

TensorPair attention_operator(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                              std::string_view spec, int64_t heads, double scale, double dropout,
                              const OptionalTensor& seed) {
  static const auto handle = find_operator<decltype(attention_operator)>("discosphere::attention");
  return handle.call(query, key, value, spec, heads, scale, dropout, seed);
}

TensorTriple attention_backward_operator(const at::Tensor& grad_output, at::TensorList saved,
                                         std::string_view spec, int64_t heads, double scale, double dropout,
                                         const OptionalTensor& seed) {
  static const auto handle =
      find_operator<decltype(attention_backward_operator)>("discosphere::attention_backward");
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  return handle.call(grad_output, saved, spec, heads, scale, dropout, seed);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def(
      "attention(Tensor query, Tensor key, Tensor value, str spec, int heads, float scale, float dropout, "
      "Tensor? seed) -> (Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  library.def(
      "attention_backward(Tensor grad_output, Tensor[] saved, str spec, int heads, float scale, float "
      "dropout, "
      "Tensor? seed) -> (Tensor, Tensor, Tensor)",
      {at::Tag::pt2_compliant_tag});
  library.impl("attention", c10::kMeta, attention_meta);
  library.impl("attention", c10::kCPU, attention_cpu);
  library.impl("attention", c10::DispatchKey::AutocastCPU, attention_autocast);
  library.impl("attention_backward", c10::kMeta, attention_backward_meta);
  library.impl("attention_backward", c10::kCPU, attention_backward_cpu);
}

}  // namespace discosphere::detail
