#include <discosphere/checkpoint/model_file.h>

#include <discosphere/basis/plan.h>
#include <discosphere/basis/spec_json.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/support/crc32.h>
#include <discosphere/support/interrupt.h>

#include <cerrno>
#include <fstream>
#include <functional>
#include <ranges>

namespace discosphere::detail {
namespace {

const std::string kOurPrefix = "discosphere.";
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

  constexpr uint64_t kPieceBytes = 1 << 20;
  std::string piece;
  const auto checksum_with = [&](const Metadata& metadata) {
    return checksum(metadata, reader.tensors(), [&](uint32_t crc, const std::string& name) {
      const TensorEntry& entry = reader.tensors().at(name);
      for (uint64_t done = 0; done < entry.bytes; done += piece.size()) {
        check_interrupt();
        piece.resize(std::min(entry.bytes - done, kPieceBytes));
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
          " when it was saved", kDamagedFile);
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
      has_checksum_(std::ranges::any_of(
          reader_.metadata(), [](const auto& entry) { return entry.first.starts_with(kOurPrefix); })) {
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

}  // namespace discosphere::detail
