// An attention layer's parameters, and what a saved model says about it.
#pragma once

#include <discosphere/attention/plan.h>
#include <discosphere/bridge/layer_description.h>

namespace discosphere::detail {

// The options outside the spec.
struct AttentionShape {
  int64_t in_channels;
  int64_t k_channels;
  int64_t out_channels;
  int64_t heads;
  bool bias;
  bool qk_norm;
  bool learns_scale;
  std::vector<double> scale;  // its entries, or where a learned one starts; none if it is computed
};

LayerDescription describe_attention(const std::shared_ptr<const AttentionPlan>& plan,
                                    const AttentionShape& shape, std::vector<std::string> defaults);

}  // namespace discosphere::detail
