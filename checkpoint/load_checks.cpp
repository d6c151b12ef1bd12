#include <discosphere/checkpoint/load_checks.h>

#include <discosphere/basis/spec_json.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/checkpoint/releases.h>

#include <algorithm>
#include <sstream>

namespace discosphere::detail {
namespace {

// From plain names, which PlainNames makes, to those that a file or a model gives.
using NameIndex = std::map<std::string, std::string>;

// Takes the parts out of names that PyTorch's wrappers put in. "module." goes only if every name has it,
// since a model may have a child of that name.
class PlainNames {
 public:
  template <class Layers>
  PlainNames(const Shapes& shapes, const Layers& layers) {
    std::vector<std::string> names;
    for (const auto& entry : shapes) names.push_back(unwrapped(entry.first));
    for (const auto& entry : layers) names.push_back(unwrapped(entry.first));
    const auto is_wrapped = [&](const std::string& name) {
      return std::string_view(name).substr(skipped_).starts_with(kModule);
    };
    while (!names.empty() && std::ranges::all_of(names, is_wrapped)) skipped_ += kModule.size();
  }

  template <class Map>
  NameIndex index(const Map& map) const {
    NameIndex given;
    for (const auto& entry : map) {
      const auto [place, fresh] = given.try_emplace(unwrapped(entry.first).substr(skipped_), entry.first);
      require(fresh, '"', entry.first, "\" and \"", place->second,
              "\" name the same thing; keep one of them");
    }
    return given;
  }

 private:
  static constexpr std::string_view kModule = "module.";

  // Ends in a dot, unless it is empty.
  static std::string unwrapped(const std::string& name) {
    std::string plain;
    std::istringstream parts(name);
    for (std::string part; std::getline(parts, part, '.');) {
      if (part != "_orig_mod" && part != "_checkpoint_wrapped_module") plain += part + '.';
    }
    return plain;
  }

  size_t skipped_ = 0;
};

// The given names of those in `some` that `others` lacks.
std::string missing_from(const NameIndex& others, const NameIndex& some) {
  constexpr int kShown = 5;
  std::string text;
  int count = 0;
  for (const auto& [plain, name] : some) {
    if (!others.contains(plain) && ++count <= kShown) text += concat(count > 1 ? ", \"" : "\"", name, '"');
  }
  return count > kShown ? concat(text, " and ", count - kShown, " more") : text;
}

void check_none_missing(std::string_view problem, const NameIndex& others, const NameIndex& some) {
  const std::string names = missing_from(others, some);
  require(names.empty(), problem, names, ". Build the model as it was saved");
}

// Without the converted harmonic layers that the model has left to torch-harmonics.
NameIndex required_records(const Contents& file, NameIndex saved_layers, const NameIndex& live_layers) {
  std::erase_if(saved_layers, [&](const auto& entry) {
    return !live_layers.contains(entry.first) &&
           kind_of_record(file.records.at(entry.second)) == RecordKind::ConvertedHarmonic;
  });
  return saved_layers;
}

bool is_harmonic_record(std::string_view record) { return kind_of_record(record) != RecordKind::Other; }

bool has_harmonic_records(const Contents& file) {
  return std::ranges::any_of(file.records,
                             [](const auto& entry) { return is_harmonic_record(entry.second); });
}

// Whether the layer may have been torch-harmonics' own when the file was saved. In release 0.1 all harmonic
// layers were, so its files record none.
bool may_lack_record(const LayerDescription& layer, bool file_has_harmonics) {
  return layer.converted || (!file_has_harmonics && is_harmonic_record(record_of(layer)));
}

// For the layers that are on both sides.
NewPlans check_records(const Contents& file, const NameIndex& saved_layers, const LayerDescriptions& layers,
                       const NameIndex& live_layers) {
  NewPlans plans;
  for (const auto& [plain, name] : live_layers) {
    if (!saved_layers.contains(plain)) continue;
    const std::string& saved_name = saved_layers.at(plain);
    const auto stored = file.tables.find(saved_name);
    auto plan =
        check_against_record(name, layers.at(name), file.records.at(saved_name),
                             stored == file.tables.end() ? std::span<const double>() : stored->second);
    if (plan) plans[name] = std::move(plan);
  }
  return plans;
}

}  // namespace

LoadSteps prepare_load(const Contents& file, const Shapes& shapes, const LayerDescriptions& layers,
                       std::optional<Convention> trained_with) {
  const PlainNames in_file(file.shapes, file.records);
  const PlainNames in_model(shapes, layers);
  const auto live_layers = in_model.index(layers);
  const auto saved_layers = required_records(file, in_file.index(file.records), live_layers);
  const auto saved = in_file.index(file.shapes);
  const auto live = in_model.index(shapes);
  LoadSteps steps;

  // Options explain a mismatch better than shapes do, so layers come first.
  steps.plans = check_records(file, saved_layers, layers, live_layers);
  check_none_missing("the file has no tensor ", saved, live);
  check_none_missing("the model has no tensor ", live, saved);
  check_none_missing("the model has no discosphere layer ", live_layers, saved_layers);
  for (const auto& [plain, name] : live) {
    const std::string& source = steps.sources[name] = saved.at(plain);
    if (file.shapes.at(source) == shapes.at(name)) continue;
    refuse("tensor \"", name, "\" has the shape ", Json(file.shapes.at(source)), " in the file and ",
           Json(shapes.at(name)), " in the model. Build the model as it was saved");
  }
  const bool file_has_harmonics = has_harmonic_records(file);
  for (const auto& [plain, name] : live_layers) {
    if (saved_layers.contains(plain)) continue;
    // Without weights to give it away, a layer that a file with records lacks was not in the saved model.
    require(saved_layers.empty() || !layers.at(name).numbers.empty() ||
                may_lack_record(layers.at(name), file_has_harmonics),
            "the file has no ", layer_title(name), ". Build the model as it was saved");
    check_against_releases(name, layers.at(name), trained_with);
  }
  return steps;
}

NewPlans check_layers(const Contents& file, const LayerDescriptions& layers) {
  NameIndex live_layers = PlainNames({}, layers).index(layers);
  const NameIndex saved_layers =
      required_records(file, PlainNames({}, file.records).index(file.records), live_layers);
  const bool file_has_harmonics = has_harmonic_records(file);
  std::erase_if(live_layers, [&](const auto& entry) {
    return !saved_layers.contains(entry.first) &&
           may_lack_record(layers.at(entry.second), file_has_harmonics);
  });
  check_none_missing("the model has no discosphere layer ", live_layers, saved_layers);
  check_none_missing("the file has no layer ", saved_layers, live_layers);
  return check_records(file, saved_layers, layers, live_layers);
}

}  // namespace discosphere::detail
