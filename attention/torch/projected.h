// Attention on fields that are already projected: the operator, with the dropout, the centring
// (conditioning.h) and the mask around it. The functional forms are just this.
#pragma once

#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

struct Attended {
  at::Tensor output;
  at::Tensor has_keys;  // under a mask: for each query, or each sample
};

// Draws the dropout seed itself. If the settings have a mask, the fields have been through apply_key_mask.
Attended attend_projected(const Qkv& projected, AttentionSettings settings);

}  // namespace discosphere::detail
