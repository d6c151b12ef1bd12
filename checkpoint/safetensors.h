// The safetensors container: a header's length in 8 bytes, the JSON header, and the tensors' bytes.
#pragma once

#include <discosphere/checkpoint/atomic_file.h>

#include <cstdint>
#include <istream>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace discosphere::detail {

using Metadata = std::map<std::string, std::string>;

struct TensorEntry {
  std::string type;  // "F32" and so on
  std::vector<int64_t> shape;
  uint64_t begin = 0;  // in the data that follows the header
  uint64_t bytes = 0;
};

struct TensorForm {
  std::string type;
  std::vector<int64_t> shape;
};

using TensorForms = std::map<std::string, TensorForm>;

// A tensor's bytes, by its name: dense, row-major and little-endian. They need last only until the next call.
using BytesOf = std::function<std::string_view(const std::string&)>;

void write_safetensors(const Append& append, const TensorForms& tensors, const BytesOf& bytes_of,
                       const Metadata& metadata);

// Checks the whole header first: afterwards every tensor is known to lie in the file, on bytes of its own.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(std::unique_ptr<std::istream> stream);

  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, TensorEntry>& tensors() const { return tensors_; }
  // `begin` counts from the start of the data.
  void read(uint64_t begin, uint64_t bytes, void* to) const;

 private:
  std::unique_ptr<std::istream> stream_;
  uint64_t data_start_ = 0;
  Metadata metadata_;
  std::map<std::string, TensorEntry> tensors_;
};

// From a file's first 9 bytes: whether torch.save wrote it.
bool is_pickle(std::string_view start);

}  // namespace discosphere::detail
