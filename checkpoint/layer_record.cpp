#include <discosphere/checkpoint/layer_record.h>

#include <discosphere/attention/neighborhood.h>
#include <discosphere/basis/release_rules.h>
#include <discosphere/basis/spec.h>
#include <discosphere/basis/stencil_cache.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/checkpoint/fingerprint.h>
#include <discosphere/checkpoint/safetensors.h>
#include <discosphere/resample/interpolation.h>

#include <cmath>
#include <set>

namespace discosphere::detail {
namespace {

using Options = std::map<std::string, Json>;

constexpr int kRecordVersion = 1;
// A layer is compared with a file, or else with a release.
constexpr std::string_view kInFile = "in the file";

// Two layers may differ in these and still compute the same. Their fingerprints tell.
const std::set<std::string> kTableOptions{"grid_in",         "grid_out",     "theta_cutoff", "basis_type",
                                          "basis_norm_mode", "zero_support", "convention"};

Json record_json(const LayerDescription& layer) {
  Json record = {{"version", kRecordVersion}, {"spec", Json::parse(layer.spec)}, {"numbers", layer.numbers}};
  const Json& kind = record["spec"].at("kind");
  if (layer.stencil) record["fingerprint"] = fingerprint_of(*layer.stencil);
  if (kind == "resample") record["fingerprint"] = fingerprint_of(*shared_interpolation(layer.spec));
  if (kind == "attention") {
    const auto neighborhood = shared_neighborhood(layer.spec);
    record["fingerprint"] = fingerprint_of(*neighborhood);
    record["numbers"]["scale_before_bias"] = neighborhood->early_scaling ? 1.0 : 0.0;
  }
  return record;
}

// Under the names that users know.
Options options_in(const Json& record) {
  auto options = record.at("numbers").get<Options>();
  const Json& spec = record.at("spec");
  for (const auto& [key, value] : spec.get<Options>()) {
    if (key == "in" || key == "out") {
      const bool named = value.at("name") != "custom";
      options["grid_" + key] = named ? value.at("name") : value;
      options[key + "_shape"] =
          Json::array({named ? value.at("nlat") : Json(value.at("weights").size()), value.at("nlon")});
    } else if (key == "basis") {
      options["basis_type"] = value.at("name");
      options["kernel_shape"] = value.at("shape");
    } else if (key == "cutoff") {
      options["theta_cutoff"] = value;
      if (value.is_null()) options["global attention"] = true;
    } else if (key != "version") {
      options[key == "normalization" ? "basis_norm_mode" : key] = value;
    }
  }
  return options;
}

// Numbers may have been computed on another machine, and a scale in float32.
bool alike(const Json& first, const Json& second) {
  if (first.is_number_float() && second.is_number_float()) {
    return std::abs(first.get<double>() - second.get<double>()) <= 1e-7 * std::abs(first.get<double>());
  }
  if (!first.is_structured() || first.type() != second.type() || first.size() != second.size())
    return first == second;
  return std::equal(first.begin(), first.end(), second.begin(), alike);
}

std::string shown(const Json& value) {
  constexpr size_t kLongest = 120;
  if (value.is_null()) return "absent";
  const bool whole = value.is_number_float() && std::abs(value.get<double>()) < 1e15 &&
                     std::trunc(value.get<double>()) == value;
  const std::string text = (whole ? Json(value.get<int64_t>()) : value).dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

// Lists the options that differ, leaving out those in `ignored`.
std::string differing_options(const Json& saved, const Json& live, std::string_view where,
                              const std::set<std::string>& ignored) {
  Options theirs = options_in(saved);
  Options ours = options_in(live);
  for (const auto& entry : theirs) ours.try_emplace(entry.first);
  std::string text;
  for (const auto& [option, value] : ours) {
    if (ignored.contains(option) || alike(value, theirs[option])) continue;
    text += text.empty() ? "" : "; ";
    text += option == "convention" && where != kInFile
                ? concat("the model's convention is ", shown(value), " and not ", shown(theirs[option]))
                : concat(option, " is ", shown(theirs[option]), ' ', where, " and ", shown(value),
                         " in the model");
  }
  return text;
}

// Empty if both compute the same.
std::string difference(const Json& saved, const Json& live, std::string_view where) {
  if (differing_options(saved, live, where, kTableOptions).empty() &&
      (!live.contains("fingerprint") || same_table(saved.at("fingerprint"), live["fingerprint"]))) {
    return "";
  }
  std::string options = differing_options(saved, live, where, {});
  if (!options.empty()) return options;
  return concat("its options are the same, but its table's fingerprint is ", shown(saved.at("fingerprint")),
                ' ', where, " and ", shown(live["fingerprint"]), " in the model");
}

// The layer as the same constructor call makes it in another release.
LayerDescription built_under(LayerDescription layer, Convention convention) {
  const auto is_default = [&](const char* option) { return std::ranges::count(layer.defaults, option) > 0; };
  const Json spec = Json::parse(layer.spec);
  require(spec.value("mode", "") != "bilinear-spherical" || convention >= Convention::TorchHarmonics_0_9_3,
          "mode \"bilinear-spherical\" had another formula before torch-harmonics 0.9.3, which discosphere "
          "does not have");
  if (!spec.contains("convention") || spec["cutoff"].is_null()) return layer;
  if (!table_to_store(layer).empty() && spec["convention"] == name_of(convention)) return layer;
  const auto cutoff = is_default("cutoff") ? std::nullopt : std::optional(spec["cutoff"].get<double>());
  if (!layer.stencil) {
    const auto neighborhood =
        local_neighborhood(grid_from_json(spec["in"]), grid_from_json(spec["out"]), cutoff, convention);
    layer.spec = neighborhood->spec;
    if (is_default("scale")) {
      layer.numbers["scale"] = neighborhood->default_scale(std::llround(layer.numbers["k_channels"]),
                                                           std::llround(layer.numbers["num_heads"]));
    }
    return layer;
  }
  require(table_to_store(layer).empty(), "its table is custom, was made under ", spec["convention"],
          ", and cannot be rebuilt to compare");
  const StencilOptions old = stencil_options_in(layer.spec);
  layer.stencil = shared_stencil(
      resolve_stencil_options(old.in_grid, old.out_grid, old.basis, cutoff,
                              is_default("normalization") ? std::nullopt : std::optional(old.normalization),
                              ZeroSupport::Legacy, convention, old.transposed),
      {});
  layer.spec = layer.stencil->spec;
  return layer;
}

bool decided_by_rounding(const LayerDescription& layer) {
  return layer.stencil && table_to_store(layer).empty() &&
         counts_points_on_edges(stencil_options_in(layer.spec));
}

std::string difference_from_release(const LayerDescription& layer, Convention release) {
  try {
    return difference(record_json(built_under(layer, release)), record_json(layer),
                      concat("in ", name_of(release)));
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

}  // namespace

std::string layer_title(const std::string& name) {
  return name.empty() ? "the layer" : concat("layer \"", name, '"');
}

std::map<std::string, std::string> options_of_spec(std::string_view spec) {
  const Json fields = Json::parse(spec);
  std::map<std::string, std::string> options;
  for (const auto& [name, value] : options_in({{"spec", fields}, {"numbers", Json::object()}}))
    options[name] = value.dump();
  if (fields.contains("basis") && fields["basis"].contains("digest"))
    options["table"] = fields["basis"]["digest"].dump();
  return options;
}

std::string record_of(const LayerDescription& layer) { return record_json(layer).dump(); }

std::span<const double> table_to_store(const LayerDescription& layer) {
  if (!layer.stencil || stencil_shape(layer.spec).source == TableSource::Options) return {};
  return layer.stencil->values;
}

std::shared_ptr<const Stencil> check_against_record(const std::string& name, const LayerDescription& layer,
                                                    std::string_view record,
                                                    std::span<const double> stored_table) try {
  check_json_size(record);
  const Json saved = Json::parse(record);
  require(saved.at("version") == kRecordVersion, layer_title(name), " was saved in format version ",
          shown(saved.at("version")), ", and this discosphere reads version ", kRecordVersion,
          "; upgrade discosphere");
  const Json& spec = saved.at("spec");
  const bool taken_over = layer.stencil && spec.contains("basis") && spec["basis"].contains("taken_over");
  // A torch-harmonics layer does not say which grids and normalisation its table came from.
  const std::string problem =
      taken_over ? differing_options(saved, record_json(layer), kInFile,
                                     {"grid_in", "grid_out", "basis_norm_mode", "zero_support", "convention"})
                 : difference(saved, record_json(layer), kInFile);
  require(problem.empty(), layer_title(name), " would not compute what was saved: ", problem,
          ". Build it as it was saved");
  if (!taken_over) return nullptr;
  require(!spec.contains("window"), "the record of ", layer_title(name),
          " names part of a table; the file is damaged, so copy or save it again");
  auto stencil = shared_stencil(spec.dump(), stored_table, {});
  require(same_table(saved.at("fingerprint"), fingerprint_of(*stencil)), "the stored table of ",
          layer_title(name),
          " does not match its fingerprint; the file is damaged, so copy or save it again");
  return stencil;
} catch (const Json::exception& error) {
  refuse("the record of ", layer_title(name), " is not valid (",
         std::string_view(error.what()).substr(0, 200), "); the file is damaged, so copy or save it again");
}

void check_against_releases(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> trained_with) {
  require(!decided_by_rounding(layer), layer_title(name),
          " has anisotropic hats under \"support\" or \"modal\", whose table "
          "torch-harmonics decides by rounding. Load the weights into the torch-harmonics model, then "
          "convert and save that");
  if (trained_with) {
    const std::string problem = difference_from_release(layer, *trained_with);
    require(problem.empty(), layer_title(name), " would not compute what it did in ", name_of(*trained_with),
            ": ", problem, ". Build it with that convention, and with zero_support \"legacy\"");
    return;
  }
  for (auto release = static_cast<int>(kDefaultConvention); release >= 0; --release) {
    const std::string problem = difference_from_release(layer, static_cast<Convention>(release));
    require(problem.empty(), "it does not say which release trained ", layer_title(name),
            ", and releases differ there: ", problem,
            ". Pass the release that trained it as convention, such as \"", name_of(kDefaultConvention),
            "\", to load and to the layers");
  }
}

}  // namespace discosphere::detail
