// Moving a layer to another convention or zero_support, with weights that keep its outputs.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/bridge/layer_description.h>

#include <optional>

namespace discosphere::detail {

struct Migration {
  // Why the layer must stay as it is. If there is nothing to do, this and the plan are both empty.
  std::string obstacle{};
  std::shared_ptr<const Plan> plan{};
  // For a convolution's weight, along its last axis; or one for attention's query bias.
  std::vector<double> factors{};
};

// The layer keeps its cutoff, normalisation and scale, also where they were defaults. `owns_weights` is
// false if they are shared with another layer, or computed.
Migration prepare_migration(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> convention, std::optional<ZeroSupport> zero_support,
                            bool owns_weights);

}  // namespace discosphere::detail
