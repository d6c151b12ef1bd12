#include <discosphere/attention/torch/second_derivatives.h>

#include <discosphere/attention/torch/shapes.h>

#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

SecondDerivatives second_derivatives_meta(const at::Tensor& grad_output, const Qkv& inputs,
                                          const Qkv& /*tangents*/, const AttentionSettings& /*settings*/) {
  const auto& [query, key, value] = inputs;
  return {empty_field_like(query), empty_field_like(key), empty_field_like(value),
          empty_field_like(grad_output)};
}

SecondDerivatives second_derivatives_on_any_device(const at::Tensor& grad_output, const Qkv& inputs,
                                                   const Qkv& tangents, const AttentionSettings& settings) {
  const SecondDerivatives of = second_derivatives_in_blocks(grad_output, inputs, tangents, settings);
  return {as_field(of.query), as_field(of.key), as_field(of.value), as_field(of.grad_output)};
}

}  // namespace

SecondDerivatives second_derivatives(const at::Tensor& grad_output, const Qkv& inputs, const Qkv& tangents,
                                     const AttentionSettings& settings) {
  using Signature = decltype(second_derivatives_kernel<second_derivatives>);
  static const auto handle = find_operator<Signature>("discosphere::_attention_second_derivatives");
  Qkv given;
  for (size_t i = 0; i < given.size(); ++i)
    given[i] = tangents[i].defined() ? tangents[i] : at::zeros_like(inputs[i]);
  const auto [query, key, value, grad] =
      unpack<4>(handle.call(settings.mask, grad_output, inputs, given, settings.plan->json, settings.heads,
                            settings.scale, settings.dropout, settings.seed));
  return {query, key, value, grad};
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def(
      "_attention_second_derivatives(Tensor? mask, Tensor grad_output, Tensor[] inputs, Tensor[] tangents, "
      "str spec, int heads, float scale, float dropout, Tensor? seed) -> Tensor[]",
      {at::Tag::pt2_compliant_tag});
  library.impl("_attention_second_derivatives", c10::kMeta,
               second_derivatives_kernel<second_derivatives_meta>);
  library.impl("_attention_second_derivatives", c10::DispatchKey::CompositeExplicitAutograd,
               second_derivatives_kernel<second_derivatives_on_any_device>);
}

}  // namespace discosphere::detail
