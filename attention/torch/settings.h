// What one call of attention works with, in every operator and on every device.
#pragma once

#include <discosphere/attention/plan.h>
#include <discosphere/bridge/tensors.h>

#include <array>
#include <limits>

namespace discosphere::detail {

// Fields in the order query, key, value.
using Qkv = std::array<at::Tensor, 3>;

// What a layer's errors call its key and value, which the user may have left out.
inline constexpr const char* kLayerKeyName = "key (by default the query)";
inline constexpr const char* kLayerValueName = "value (by default the query)";

struct AttentionSettings {
  std::shared_ptr<const AttentionPlan> plan;
  int64_t heads;
  double scale;
  double dropout;
  OptionalTensor seed;                 // in a backward pass, this may be a random state (random_state.h)
  OptionalTensor mask = std::nullopt;  // see key_mask.h
  // Some of PyTorch's releases, 2.11 among them, number the weights of a launch of the efficient kernel in 32
  // bits, which wrap differently forward and backward. With dropout that would be a wrong gradient.
  int64_t max_weights_per_launch = std::numeric_limits<int32_t>::max();
};

}  // namespace discosphere::detail
