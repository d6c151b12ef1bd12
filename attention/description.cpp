#include <discosphere/attention/description.h>

#include <discosphere/support/require.h>

#include <cmath>

namespace discosphere::detail {
namespace {

// Xavier's, in the steps of torch.nn.init, so that a seed gives torch-harmonics' weights.
ParameterSpec projection(const char* name, int64_t out, int64_t in) {
  const double bound =
      std::sqrt(3.0) * std::sqrt(2 / static_cast<double>(in + out));  // NOLINT(*-std-numbers)
  return {name, true, {out, in, 1, 1}, ParameterSpec::Start::Uniform, {bound}};
}

}  // namespace

LayerDescription describe_attention(const std::shared_ptr<const AttentionPlan>& plan,
                                    const AttentionShape& shape, std::vector<std::string> defaults) {
  const int64_t in = shape.in_channels;
  const int64_t keys = shape.k_channels;
  const int64_t out = shape.out_channels;
  check_attention_widths(in, keys, out, shape.heads);
  LayerDescription layer{.plan = plan,
                         .numbers = {{"in_channels", in},
                                     {"k_channels", keys},
                                     {"out_channels", out},
                                     {"num_heads", shape.heads},
                                     {"use_qknorm", shape.qk_norm},
                                     {"bias", shape.bias},
                                     {"scale_before_bias", plan->early_scaling}},
                         .defaults = std::move(defaults),
                         .parameters = {projection("q_weights", keys, in),
                                        projection("k_weights", keys, in),
                                        projection("v_weights", out, in),
                                        projection("proj_weights", out, out),
                                        {"q_bias", shape.bias, {keys}},
                                        {"k_bias", shape.bias, {keys}},
                                        {"v_bias", shape.bias, {out}},
                                        {"proj_bias", shape.bias, {out}},
                                        {"q_norm_weights", shape.qk_norm, {keys / shape.heads}},
                                        {"k_norm_weights", shape.qk_norm, {keys / shape.heads}},
                                        {"scale",
                                         shape.learns_scale,
                                         {},
                                         ParameterSpec::Start::Given,
                                         shape.learns_scale ? shape.scale : std::vector<double>()}},
                         .rescaled = "q_bias"};
  for (size_t i = 0; !shape.learns_scale && i < shape.scale.size(); ++i)
    layer.numbers[shape.scale.size() > 1 ? concat("scale[", i, ']') : "scale"] = shape.scale[i];
  return layer;
}

}  // namespace discosphere::detail
