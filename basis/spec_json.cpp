#include <discosphere/basis/spec_json.h>

namespace discosphere::detail {
namespace {
constexpr int kSpecVersion = 1;
constexpr int64_t kMaxJsonDepth = 16;
}  // namespace

Json grid_to_json(const Grid& grid) {
  if (grid.name() != "custom") return {{"name", grid.name()}, {"nlat", grid.nlat()}, {"nlon", grid.nlon()}};
  return {{"name", grid.name()},
          {"colatitudes", grid.colatitudes()},
          {"weights", grid.weights()},
          {"nlon", grid.nlon()},
          {"first_longitude", grid.first_longitude()}};
}

Grid grid_from_json(const Json& json) {
  const auto name = json.at("name").get<std::string>();
  if (name != "custom") return Grid::named(name, json.at("nlat"), json.at("nlon"));
  return Grid::from_rings(json.at("colatitudes"), json.at("weights"), json.at("nlon"),
                          json.at("first_longitude"));
}

std::string write_spec(std::string_view kind, Json fields) {
  fields["version"] = kSpecVersion;
  fields["kind"] = kind;
  return fields.dump();
}

void check_json_size(std::string_view text) {
  int64_t depth = 0;
  int64_t values = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\\') ++i;
    if (letter == '"') quoted = !quoted;
    if (quoted) continue;
    if (letter == ']' || letter == '}') --depth;
    if (letter == '[' || letter == '{') ++depth;
    if (letter == '[' || letter == '{' || letter == ',') ++values;
    if (depth > kMaxJsonDepth || values > kMaxJsonValues) {
      refuse("the header has more than ", kMaxJsonValues, " values or ", kMaxJsonDepth, " levels",
             "; the file is damaged, so copy or save it again");
    }
  }
}

Json open_spec(std::string_view kind, std::string_view spec) {
  Json fields = Json::parse(spec);
  const auto version = fields.at("version").get<int64_t>();
  require(version == kSpecVersion, "spec has version ", version, ", and this discosphere reads version ",
          kSpecVersion, "; upgrade discosphere");
  const auto found = fields.at("kind").get<std::string>();
  require(found == kind, "spec describes a layer of kind \"", found, "\"; expected \"", kind, '"');
  return fields;
}

}  // namespace discosphere::detail
