#include <discosphere/checkpoint/model_file.h>

#include <discosphere/basis/plan.h>
#include <discosphere/basis/spec_json.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/checkpoint/releases.h>
#include <discosphere/support/crc32.h>
#include <discosphere/support/interrupt.h>

#include <cerrno>
#include <fstream>
#include <functional>
#include <ranges>

namespace discosphere::detail {
namespace {

const std::string kOurs = "discosphere.";
const std::string kFormatKey = "format";
const std::string kVersionKey = "discosphere.version";
const std::string kChecksumKey = "discosphere.crc32";
const std::string kRecordPrefix = "discosphere.layer.";
const std::string kTablePrefix = "__table__.";

// Whether write_model writes this metadata key.
bool is_written(const std::string& key) {
  return key == kFormatKey || key == kVersionKey || key == kChecksumKey || key.starts_with(kRecordPrefix);
}

// Covers the metadata, and each tensor's name, type, shape and bytes, in the order of their names.
// `add_data(crc, name)` continues a CRC over a tensor's bytes.
template <class Tensors, class AddData>
std::string checksum(const Metadata& metadata, const Tensors& tensors, const AddData& add_data) {
  uint32_t crc = 0;
  for (const auto& [key, value] : metadata) {
    if (key != kChecksumKey) crc = crc32(crc, concat(key, '\n', value, '\n'));
  }
  for (const auto& [name, tensor] : tensors) {
    crc = crc32(crc, concat(name, '\n', tensor.type, '\n', Json(tensor.shape).dump(), '\n'));
    crc = add_data(crc, name);
  }
  return std::to_string(crc);
}

void verify(const SafetensorsReader& reader) {
  const auto value = [&](const std::string& key) {
    return reader.metadata().contains(key) ? reader.metadata().at(key).substr(0, 20) : "missing";
  };
  const auto is_found = [&](int version) { return value(kVersionKey) == std::to_string(version); };
  require(std::ranges::any_of(std::views::iota(1, kNewestVersion + 1), is_found), "its format version is ",
          value(kVersionKey), ", and this discosphere reads versions 1 to ", kNewestVersion,
          "; upgrade discosphere, unless the file is damaged");

  std::string piece;
  const auto checksum_with = [&](const Metadata& metadata) {
    return checksum(metadata, reader.tensors(), [&](uint32_t crc, const std::string& name) {
      const TensorEntry& entry = reader.tensors().at(name);
      for (uint64_t done = 0; done < entry.bytes; done += piece.size()) {
        check_interrupt();
        piece.resize(std::min<uint64_t>(entry.bytes - done, 1 << 20));
        reader.read(entry.begin + done, piece.size(), piece.data());
        crc = crc32(crc, piece);
      }
      return crc;
    });
  };
  // A tool that adds metadata may leave the checksum as it is, or renew it.
  Metadata written = reader.metadata();
  const bool added = std::erase_if(written, [](const auto& entry) { return !is_written(entry.first); }) > 0;
  const std::string found = checksum_with(written);
  if (added && found != value(kChecksumKey) && checksum_with(reader.metadata()) == value(kChecksumKey))
    return;
  require(found == value(kChecksumKey), "its checksum is ", found, " and was ", value(kChecksumKey),
          " when it was saved; the file is damaged, so copy or save it again");
}

std::unique_ptr<std::istream> opened(const std::filesystem::path& path) {
  // Opening a pipe would wait for a writer.
  auto stream = std::make_unique<std::ifstream>();
  std::error_code error;
  if (std::filesystem::is_regular_file(path, error)) {
    stream->open(path, std::ios::binary);
    error.assign(errno, std::generic_category());
  }
  require(stream->is_open(), "there is no such file, or it cannot be read",
          error ? concat(" (", error.message(), ')') : "", "; check the path");
  return stream;
}

// From plain names to the given ones.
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

// Whether it may have been torch-harmonics' own when the file was saved, as all were in release 0.1.
bool may_lack_record(const Contents& file, const LayerDescription& layer) {
  const auto is_harmonic = [](const std::string& record) {
    return kind_of_record(record) != RecordKind::Other;
  };
  return layer.converted ||
         (is_harmonic(record_of(layer)) &&
          std::ranges::none_of(file.records, [&](const auto& entry) { return is_harmonic(entry.second); }));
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

void write_model(const std::filesystem::path& path, TensorForms tensors, const BytesOf& bytes_of,
                 const LayerDescriptions& layers) {
  for (const auto& entry : tensors) {
    require(!entry.first.starts_with(kTablePrefix), "a tensor is named \"", entry.first,
            "\", which is reserved; rename it");
  }
  int version = 1;
  for (const auto& entry : layers)
    version = std::max<int>(version, Json::parse(entry.second.plan->json)["version"]);
  Metadata metadata{{kFormatKey, "pt"}, {kVersionKey, std::to_string(version)}};
  std::map<std::string, std::string_view> tables;
  for (const auto& [name, layer] : layers) {
    metadata[kRecordPrefix + name] = record_of(layer);
    if (const std::span<const double> table = layer.plan->stored_values(); !table.empty()) {
      tensors[kTablePrefix + name] = {"F64", {std::ssize(table)}};
      tables[kTablePrefix + name] = {reinterpret_cast<const char*>(table.data()), table.size_bytes()};
    }
  }
  const BytesOf with_tables = [&](const std::string& name) {
    return tables.contains(name) ? tables.at(name) : bytes_of(name);
  };
  const auto add_data = [&](uint32_t crc, const std::string& name) { return crc32(crc, with_tables(name)); };
  write_atomically(path, [&](const Append& append) {
    metadata[kChecksumKey] = checksum(metadata, tensors, add_data);
    write_safetensors(append, tensors, with_tables, metadata);
  });
}

ModelFile::ModelFile(const std::filesystem::path& path) : ModelFile(opened(path)) {}

ModelFile::ModelFile(std::unique_ptr<std::istream> stream)
    : reader_(std::move(stream)),
      has_checksum_(std::ranges::any_of(reader_.metadata(),
                                        [](const auto& entry) { return entry.first.starts_with(kOurs); })) {
  if (has_checksum_) verify(reader_);
  for (const auto& [key, value] : reader_.metadata()) {
    if (key.starts_with(kRecordPrefix)) contents_.records[key.substr(kRecordPrefix.size())] = value;
  }
  for (const auto& [name, entry] : reader_.tensors()) {
    if (has_checksum_ && name.starts_with(kTablePrefix) && entry.type == "F64") {
      std::vector<double>& table = contents_.tables[name.substr(kTablePrefix.size())];
      table.resize(entry.bytes / sizeof(double));
      read(name, table.data());
    } else {
      contents_.shapes[name] = entry.shape;
    }
  }
}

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
  for (const auto& [plain, name] : live_layers) {
    if (saved_layers.contains(plain)) continue;
    // Without weights to give it away, a layer that a file with records lacks was not in the saved model.
    require(
        saved_layers.empty() || !layers.at(name).numbers.empty() || may_lack_record(file, layers.at(name)),
        "the file has no ", layer_title(name), ". Build the model as it was saved");
    check_against_releases(name, layers.at(name), trained_with);
  }
  return steps;
}

NewPlans check_layers(const Contents& file, const LayerDescriptions& layers) {
  NameIndex live_layers = PlainNames({}, layers).index(layers);
  const NameIndex saved_layers =
      required_records(file, PlainNames({}, file.records).index(file.records), live_layers);
  std::erase_if(live_layers, [&](const auto& entry) {
    return !saved_layers.contains(entry.first) && may_lack_record(file, layers.at(entry.second));
  });
  check_none_missing("the model has no discosphere layer ", live_layers, saved_layers);
  check_none_missing("the file has no layer ", saved_layers, live_layers);
  return check_records(file, saved_layers, layers, live_layers);
}

}  // namespace discosphere::detail
