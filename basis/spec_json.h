// The saved form of specs: the versioned JSON in which operators receive their options, and exported programs
// store them (docs/architecture.md). Only source files include this header.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/support/require.h>

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

namespace discosphere::detail {

using Json = nlohmann::json;

inline constexpr int64_t kMaxJsonValues = int64_t{1} << 21;  // over 130,000 tensors

// Of specs, and of the records and files that hold them. Each is written in the oldest version that has its
// grids, its kind and its options.
inline constexpr int kNewestVersion = 2;

Json grid_to_json(const Grid& grid);
Grid grid_from_json(const Json& json);
// Without computing any rings.
Json shape_in_json(const Json& grid);

// Adds the version and the kind. Keys are sorted, so equal options give equal strings.
std::string write_spec(std::string_view kind, Json fields, int oldest_version = 1);

// Refuses text that would take far more memory or stack to parse than any real header or record.
void check_json_size(std::string_view text);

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
