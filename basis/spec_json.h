// The saved form of specs: the versioned JSON in which operators receive their options, and exported programs
// store them (docs/architecture.md). Only source files include this header.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/support/require.h>

#include <nlohmann/json.hpp>

#include <cmath>
#include <string>
#include <string_view>

namespace discosphere::detail {

template <class T, class = void>
struct JsonConversion : nlohmann::adl_serializer<T> {};

// nlohmann's own would cut 4.5 down to 4, and is undefined for 1e30.
template <>
struct JsonConversion<int64_t> : nlohmann::adl_serializer<int64_t> {
  static void from_json(const auto& json, int64_t& value) {
    if (!json.is_number_integer() || std::abs(json.template get<double>()) >= 0x1p62) {
      refuse("spec has ", json.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 40),
             " in place of a whole number; take it from a layer, or copy or save its file again");
    }
    nlohmann::adl_serializer<int64_t>::from_json(json, value);
  }
};

using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, int64_t, uint64_t, double,
                                  std::allocator, JsonConversion>;

inline constexpr int64_t kMaxJsonValues = int64_t{1} << 21;  // over 130,000 tensors

// How a message about a file's content ends.
inline constexpr const char* kDamagedFile = "; the file is damaged, so copy or save it again";

// The parser quotes its input, which may be long.
inline std::string_view brief_message(const Json::exception& error) {
  constexpr size_t kLongest = 200;
  return std::string_view(error.what()).substr(0, kLongest);
}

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
