#include <discosphere/bridge/layer_record.h>

#include <discosphere/basis/plan.h>
#include <discosphere/basis/spec_json.h>

#include <cmath>
#include <set>

namespace discosphere::detail {
namespace {

using Options = std::map<std::string, Json>;

// A layer is compared with a file, or else with a release.
constexpr std::string_view kInFile = "in the file";

// Two layers may differ in these and still compute the same. Their fingerprints tell.
const std::set<std::string> kTableOptions{"grid_in",         "grid_out",     "theta_cutoff", "basis_type",
                                          "basis_norm_mode", "zero_support", "convention"};

Json record_json(const LayerDescription& layer) {
  const Json spec = Json::parse(layer.plan->json);
  Json record = {{"version", spec["version"]}, {"spec", spec}, {"numbers", layer.numbers}};
  if (const auto fingerprint = layer.plan->fingerprint()) record["fingerprint"] = *fingerprint;
  if (layer.converted) record["converted"] = true;
  return record;
}

// Under the names that users know.
Options options_in(const Json& record) {
  auto options = record.at("numbers").get<Options>();
  const Json& spec = record.at("spec");
  for (const auto& [key, value] : spec.get<Options>()) {
    if (key == "in" || key == "out") {
      const bool name_says_all = value.contains("nlat") && !value.contains("south_first");
      options["grid_" + key] = name_says_all ? value.at("name") : value;
      options[key + "_shape"] = shape_in_json(value);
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
  const std::string text =
      (whole ? Json(static_cast<int64_t>(value.get<double>())) : value).dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
}

// Narrows two grids down to their names, or else to the first entry in which they differ.
void narrow_to_difference(std::string& label, Json& saved, Json& live) {
  const auto take = [&](const auto& key) {
    saved = Json(saved[key]);
    live = Json(live[key]);
  };
  if (saved.is_object() && live.is_object()) {
    if (saved["name"] != live["name"]) return take("name");
    for (const auto& [key, value] : live.get<Options>()) {
      if (alike(saved[key], value)) continue;
      label += concat("'s ", key);
      take(key);
      break;
    }
    if (!saved.is_array() || !live.is_array() || saved.size() != live.size()) return;
    const auto entry = std::mismatch(saved.begin(), saved.end(), live.begin(), alike).first - saved.begin();
    label += concat('[', entry, ']');
    take(entry);
  }
}

// Lists the options that differ, leaving out those in `ignored`.
std::string differing_options(const Json& saved, const Json& live, std::string_view where,
                              const std::set<std::string>& ignored) {
  Options theirs = options_in(saved);
  Options ours = options_in(live);
  for (const auto& entry : theirs) ours.try_emplace(entry.first);
  std::string text;
  for (auto& [option, value] : ours) {
    if (ignored.contains(option) || alike(value, theirs[option])) continue;
    std::string label = option;
    narrow_to_difference(label, theirs[option], value);
    text += text.empty() ? "" : "; ";
    text += option == "convention" && where != kInFile
                ? concat("the model's convention is ", shown(value), " and not ", shown(theirs[option]))
                : concat(label, " is ", shown(theirs[option]), ' ', where, " and ", shown(value),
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

bool is_scale(const std::string& option) { return option == "scale" || option.starts_with("scale["); }

// Attention whose scale is neither a parameter nor a number, as under a parametrization.
bool computes_scale(const LayerDescription& layer) {
  const auto is_absent = [](const ParameterSpec& spec) { return spec.name == "scale" && !spec.present; };
  return std::ranges::any_of(layer.parameters, is_absent) &&
         std::ranges::none_of(layer.numbers, [](const auto& entry) { return is_scale(entry.first); });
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

RecordKind kind_of_record(std::string_view record) {
  check_json_size(record);
  const Json saved = Json::parse(record, nullptr, /*allow_exceptions=*/false);
  if (!saved.contains("spec") || !saved["spec"].contains("kind")) return RecordKind::Other;
  const Json& kind = saved["spec"]["kind"];
  if (kind != "harmonics" && kind != "quadrature") return RecordKind::Other;
  return saved.contains("converted") ? RecordKind::ConvertedHarmonic : RecordKind::Harmonic;
}

std::string difference_between(const LayerDescription& theirs, const LayerDescription& ours,
                               std::string_view where) {
  return difference(record_json(theirs), record_json(ours), where);
}

std::shared_ptr<const Plan> check_against_record(const std::string& name, const LayerDescription& layer,
                                                 std::string_view record,
                                                 std::span<const double> stored_table) try {
  check_json_size(record);
  Json saved = Json::parse(record);
  const Json& version = saved.at("version");
  require(version.is_number_integer() && version >= 1 && version <= kNewestVersion, layer_title(name),
          " was saved in format version ", shown(version), ", and this discosphere reads versions 1 to ",
          kNewestVersion, "; upgrade discosphere");
  if (computes_scale(layer)) {
    // Release 0.1 recorded the value that it had then.
    auto numbers = saved.at("numbers").get<Options>();
    std::erase_if(numbers, [](const auto& entry) { return is_scale(entry.first); });
    saved["numbers"] = numbers;
  }
  const Json& spec = saved.at("spec");
  const Json live = record_json(layer);
  const bool taken_over =
      live["spec"].contains("basis") && spec.contains("basis") && spec["basis"].contains("taken_over");
  // A torch-harmonics layer does not say which grids and normalisation its table came from.
  const std::string problem =
      taken_over ? differing_options(saved, live, kInFile,
                                     {"grid_in", "grid_out", "basis_norm_mode", "zero_support", "convention"})
                 : difference(saved, live, kInFile);
  require(problem.empty(), layer_title(name), " would not compute what was saved: ", problem,
          ". Build it as it was saved");
  if (!taken_over) return nullptr;
  require(!spec.contains("window"), "the record of ", layer_title(name), " names part of a table",
          kDamagedFile);
  auto plan = layer.plan->with_saved_table(spec.dump(), stored_table);
  require(same_table(saved.at("fingerprint"), *plan->fingerprint()), "the stored table of ",
          layer_title(name), " does not match its fingerprint", kDamagedFile);
  return plan;
} catch (const Json::exception& error) {
  refuse("the record of ", layer_title(name), " is not valid (", brief_message(error), ')', kDamagedFile);
}

}  // namespace discosphere::detail
