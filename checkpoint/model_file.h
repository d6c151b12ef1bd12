// A saved model, on plain bytes: what C++ and Python share. docs/saved-models.md describes the format.
#pragma once

#include <discosphere/bridge/layer_description.h>
#include <discosphere/checkpoint/safetensors.h>

namespace discosphere::detail {

using Shapes = std::map<std::string, std::vector<int64_t>>;

// Holds one tensor at a time, and so asks for each twice: the checksum comes before the data, and its length
// decides where they start.
void write_model(const std::filesystem::path& path, TensorForms tensors, const BytesOf& bytes_of,
                 const LayerDescriptions& layers);

// What a file holds, less the tensors' values.
struct Contents {
  Shapes shapes;
  std::map<std::string, std::string> records;         // by layer; none in a file from elsewhere
  std::map<std::string, std::vector<double>> tables;  // by layer, those that are stored
};

// A safetensors file, ours or not. Opening it verifies its checksum, if it has one.
class ModelFile {
 public:
  explicit ModelFile(const std::filesystem::path& path);
  explicit ModelFile(std::unique_ptr<std::istream> stream);

  bool has_checksum() const { return has_checksum_; }
  const Contents& contents() const { return contents_; }
  const TensorEntry& entry(const std::string& name) const { return reader_.tensors().at(name); }
  void read(const std::string& name, void* to) const {
    reader_.read(entry(name).begin, entry(name).bytes, to);
  }

 private:
  SafetensorsReader reader_;
  bool has_checksum_;
  Contents contents_;
};

}  // namespace discosphere::detail
