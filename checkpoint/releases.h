// Weights that come without a record say nothing of the layers that trained them.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/bridge/layer_description.h>

#include <optional>

namespace discosphere::detail {

// Throws unless the layer computes what it would have computed in the release `trained_with`, or without one
// in every release.
void check_against_releases(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> trained_with);

}  // namespace discosphere::detail
