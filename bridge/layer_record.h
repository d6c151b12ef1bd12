// Records: what a file says about a layer, as JSON. docs/saved-models.md lists the fields.
#pragma once

#include <discosphere/bridge/layer_description.h>

#include <span>

namespace discosphere::detail {

std::string record_of(const LayerDescription& layer);

enum class RecordKind : uint8_t { Other, Harmonic, ConvertedHarmonic };
// Other for one that is not valid.
RecordKind kind_of_record(std::string_view record);

// Throws unless the layer will compute what was saved. If the saved table was taken over from
// torch-harmonics, no layer can build it: its plan is returned, for the layer to use from now on.
std::shared_ptr<const Plan> check_against_record(const std::string& name, const LayerDescription& layer,
                                                 std::string_view record,
                                                 std::span<const double> stored_table);

// Empty if both compute the same. `where` says where theirs is, as in "in the file".
std::string difference_between(const LayerDescription& theirs, const LayerDescription& ours,
                               std::string_view where);

// A spec's options under the names that users know, each as JSON.
std::map<std::string, std::string> options_of_spec(std::string_view spec);

// For messages.
std::string layer_title(const std::string& name);

}  // namespace discosphere::detail
