// Weights that come without a record say nothing of the layers that trained them.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/bridge/layer_description.h>

#include <optional>

namespace discosphere::detail {

// In release 0.1, harmonic transforms and integrals stayed torch-harmonics' own, so its files have no record
// of them.
bool may_lack_record(const LayerDescription& layer);

// Throws unless the layer computes what it would have computed in the release `trained_with`, or without one
// in every release.
void check_against_releases(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> trained_with);

}  // namespace discosphere::detail
