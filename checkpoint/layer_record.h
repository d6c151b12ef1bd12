// Records: what a file says about a layer, as JSON. docs/saved-models.md lists the fields.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/bridge/layer_description.h>

#include <optional>
#include <span>

namespace discosphere::detail {

std::string record_of(const LayerDescription& layer);

// The values of a table that options cannot rebuild, and otherwise nothing.
std::span<const double> table_to_store(const LayerDescription& layer);

// Throws unless the layer will compute what was saved. If the saved table was taken over from
// torch-harmonics, no layer can build it: it is returned, for the layer to use from now on.
std::shared_ptr<const Stencil> check_against_record(const std::string& name, const LayerDescription& layer,
                                                    std::string_view record,
                                                    std::span<const double> stored_table);

// For weights that came without a record. Throws unless the layer computes what it would have computed in
// the release `trained_with`, or without one in every release.
void check_against_releases(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> trained_with);

// A spec's options under the names that users know, each as JSON.
std::map<std::string, std::string> options_of_spec(std::string_view spec);

// For messages.
std::string layer_title(const std::string& name);

}  // namespace discosphere::detail
