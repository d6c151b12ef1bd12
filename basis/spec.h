// Specs: the versioned JSON strings in which operators receive their options. Exported programs store
// them, so they are a saved format (docs/architecture.md). Only source files include this header.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/support/require.h>

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace discosphere::detail {

using Json = nlohmann::json;

Json grid_to_json(const Grid& grid);
Grid grid_from_json(const Json& json);

// Adds the version and the kind. Keys are sorted, so equal options give equal strings.
std::string write_spec(std::string_view kind, Json fields);

// Checks the version and the kind.
Json open_spec(std::string_view kind, std::string_view spec);

// Returns read(fields), with a missing or mistyped field reported as a bad argument.
template <class Read>
auto read_spec(std::string_view kind, std::string_view spec, const Read& read) {
  try {
    return read(open_spec(kind, spec));
  } catch (const Json::exception& error) {
    refuse("spec is not a valid ", kind, " options string (", error.what(), "); take it from a layer");
  }
}

}  // namespace discosphere::detail
