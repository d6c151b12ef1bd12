#include <discosphere/basis/spec_json.h>

#include <discosphere/basis/grid_data.h>

namespace discosphere::detail {
namespace {
constexpr int64_t kMaxJsonDepth = 16;

// Version 1 has the named regular grids, north first and from longitude 0, and those made from rings.
bool needs_version_2(const Json& grid) {
  return grid.is_object() && grid["name"] != "custom" &&
         (!grid.contains("nlat") || grid.contains("south_first"));
}
}  // namespace

Json grid_to_json(const Grid& grid) {
  const GridData& data = data_of(grid);
  Json json = {{"name", grid.name()}};
  if (data.kind == GridKind::Healpix) {
    json.update({{"nside", data.healpix_side()}, {"order", name_of(data.order)}});
  } else if (data.name == "octahedral") {
    json["n"] = data.nlat / 2;
  } else if (data.kind == GridKind::ReducedGaussian) {
    json["points_per_ring"] = data.ring_lengths;
  } else if (data.kind == GridKind::Points || data.kind == GridKind::Part) {
    json.update({{"shape", data.shape}, {"digest", data.digest}});
  } else if (data.kind == GridKind::Box) {
    json.update(
        {{"colatitudes", grid.colatitudes()}, {"weights", grid.weights()}, {"longitudes", data.longitudes}});
  } else if (data.name == "custom" || data.name == "latlon") {
    json.update({{"colatitudes", grid.colatitudes()},
                 {"weights", grid.weights()},
                 {"nlon", data.nlon},
                 {"first_longitude", data.first_longitude}});
  } else {
    json.update({{"nlat", data.nlat}, {"nlon", data.nlon}});
    if (data.south_first || data.first_longitude != 0)
      json.update({{"first_longitude", data.first_longitude}, {"south_first", data.south_first}});
  }
  return json;
}

Grid grid_from_json(const Json& json) {
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const auto rings = [&] { return Rings{json.at("colatitudes"), json.at("weights")}; };
  const std::string name = text("name");
  if (name == "healpix") return Grid::healpix(json.at("nside"), healpix_order_named(text("order")));
  if (name == "octahedral") return Grid::octahedral(json.at("n"));
  if (name == "reduced-gaussian") return Grid::reduced_gaussian(json.at("points_per_ring"));
  if (name == "points") return grid_awaiting_points(json.at("shape"), text("digest"));
  if (name == "box") return box_grid(rings(), json.at("longitudes"));
  if (name == "latlon") return latlon_grid(rings(), json.at("nlon"), json.at("first_longitude"));
  if (name == "custom") {
    return Grid::from_rings(json.at("colatitudes"), json.at("weights"), json.at("nlon"),
                            json.at("first_longitude"));
  }
  return named_grid(name, json.at("nlat"), json.at("nlon"), json.value("first_longitude", 0.0),
                    json.value("south_first", false));
}

Json shape_in_json(const Json& grid) {
  if (grid.contains("shape")) return grid["shape"];
  if (grid.contains("nlat")) return Json::array({grid["nlat"], grid.at("nlon")});
  if (!grid.contains("weights")) return grid_from_json(grid).shape();
  return Json::array(
      {grid["weights"].size(), grid.contains("nlon") ? grid["nlon"] : Json(grid.at("longitudes").size())});
}

std::string write_spec(std::string_view kind, Json fields, int oldest_version) {
  const auto is_new = [&](const char* key) { return fields.contains(key) && needs_version_2(fields[key]); };
  fields["version"] = is_new("in") || is_new("out") || is_new("grid") ? 2 : oldest_version;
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
             kDamagedFile);
    }
  }
}

Json open_spec(std::string_view kind, std::string_view spec) {
  Json fields = Json::parse(spec);
  const auto version = fields.at("version").get<int64_t>();
  require(version >= 1 && version <= kNewestVersion, "spec has version ", version,
          ", and this discosphere reads versions 1 to ", kNewestVersion, "; upgrade discosphere");
  const auto found = fields.at("kind").get<std::string>();
  require(found == kind, "spec describes a layer of kind \"", found, "\"; expected \"", kind, '"');
  return fields;
}

}  // namespace discosphere::detail
