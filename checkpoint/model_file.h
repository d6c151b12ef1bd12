// A saved model, on plain bytes: what C++ and Python share. docs/saved-models.md describes the format.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/bridge/layer_description.h>
#include <discosphere/checkpoint/safetensors.h>

#include <optional>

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

// By the model's names, for layers to use from now on.
using NewPlans = std::map<std::string, std::shared_ptr<const Plan>>;

struct LoadSteps {
  std::map<std::string, std::string> sources;  // from each tensor's name in the model to that in the file
  NewPlans plans;
};

// Makes every check, so that nothing is changed before all have passed.
LoadSteps prepare_load(const Contents& file, const Shapes& shapes, const LayerDescriptions& layers,
                       std::optional<Convention> trained_with);

// The same for layers alone, whose weights somebody else loads. Each must have a record.
NewPlans check_layers(const Contents& file, const LayerDescriptions& layers);

}  // namespace discosphere::detail
