// The split layers for Python. `mesh` names the polar and the azimuth process group; "" is an axis that is
// not split. These operators cannot be traced, and so are no part of any saved format.
#include <discosphere/bridge/transforms.h>
#include <discosphere/disco/torch/operators.h>
#include <discosphere/distributed/gradients.h>
#include <discosphere/distributed/layers.h>

#include <torch/library.h>
#include <torch/csrc/distributed/c10d/GroupRegistry.hpp>

namespace discosphere::detail {
namespace {

using GroupNames = c10::ArrayRef<std::string>;

Mesh mesh_named(GroupNames names) {
  TORCH_CHECK(names.size() == 2, "mesh has ", names.size(),
              " names; expected the polar and the azimuth group's");
  const auto group = [](const std::string& name) {
    return name.empty() ? Group() : Group(c10d::resolve_process_group(name));
  };
  return {group(names[0]), group(names[1])};
}

SplitCall call_on(GroupNames names, std::string_view spec, bool first) {
  const Mesh mesh = mesh_named(names);
  return {mesh, shared_split(spec, place_in(mesh)), first};
}

at::Tensor split_conv_operator(const OptionalTensor& mask, const at::Tensor& input, const at::Tensor& weight,
                               const OptionalTensor& bias, std::string_view spec, const OptionalTensor& table,
                               int64_t groups, std::string_view algorithm, GroupNames mesh, bool first) {
  const auto whole = present(table) ? conv_plan(spec, table) : nullptr;
  return split_conv(mask, input, weight, bias, {table, groups, std::string(algorithm)},
                    call_on(mesh, spec, first));
}

at::Tensor split_attention_operator(const OptionalTensor& mask, bool hides_query, const at::Tensor& query,
                                    const at::Tensor& key, const at::Tensor& value, at::TensorList weights,
                                    const c10::List<OptionalTensor>& biases, const OptionalTensor& query_gain,
                                    const OptionalTensor& key_gain, const OptionalTensor& learned_scale,
                                    std::string_view spec, int64_t heads, double scale, GroupNames mesh,
                                    bool first) {
  return split_attention(mask, hides_query, {query, key, value},
                         listed_parameters(weights, biases, query_gain, key_gain, learned_scale), heads,
                         scale, call_on(mesh, spec, first));
}

at::Tensor split_resample_operator(const OptionalTensor& mask, const at::Tensor& input, std::string_view spec,
                                   GroupNames mesh, bool first) {
  return split_resample(mask, input, call_on(mesh, spec, first));
}

at::Tensor split_fill_operator(const at::Tensor& input, const at::Tensor& mask, std::string_view spec,
                               GroupNames mesh, bool first) {
  return split_fill(input, mask, call_on(mesh, spec, first));
}

void sum_gradients_operator(at::TensorList parameters, GroupNames mesh) {
  sum_gradients_over(parameters, mesh_named(mesh));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def(
      "_split_conv(Tensor? mask, Tensor input, Tensor weight, Tensor? bias, str spec, Tensor? table, "
      "int groups, str algorithm, str[] mesh, bool first) -> Tensor",
      split_conv_operator);
  library.def(
      "_split_attention(Tensor? mask, bool hides_query, Tensor query, Tensor key, Tensor value, "
      "Tensor[] weights, Tensor?[] biases, Tensor? query_gain, Tensor? key_gain, Tensor? learned_scale, "
      "str spec, int heads, float scale, str[] mesh, bool first) -> Tensor",
      split_attention_operator);
  library.def("_split_resample(Tensor? mask, Tensor input, str spec, str[] mesh, bool first) -> Tensor",
              split_resample_operator);
  library.def("_split_fill(Tensor input, Tensor mask, str spec, str[] mesh, bool first) -> Tensor",
              split_fill_operator);
  library.def("_sum_gradients(Tensor[] parameters, str[] mesh) -> ()", sum_gradients_operator);
  // So that they see a transform, and refuse it. vmap would otherwise run them in a loop.
  library.impl("_split_conv", kBeforeTransforms, split_conv_operator);
  library.impl("_split_attention", kBeforeTransforms, split_attention_operator);
  library.impl("_split_resample", kBeforeTransforms, split_resample_operator);
  library.impl("_split_fill", kBeforeTransforms, split_fill_operator);
}

}  // namespace discosphere::detail
