// One tensor in a file, as Python's torch.save writes it and torch.load reads it.
#pragma once

#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

inline at::Tensor read_input(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::invalid_argument("INPUT is " + path + ", which cannot be opened; check the path");
  try {
    return torch::jit::pickle_load(std::vector<char>(std::istreambuf_iterator<char>(file), {})).toTensor();
  } catch (const std::exception&) {
    throw std::invalid_argument("INPUT is " + path + ", which is not one tensor; write it with torch.save");
  }
}

inline void write_output(const at::Tensor& tensor, const std::string& path) {
  const std::vector<char> bytes = torch::jit::pickle_save(tensor);
  std::ofstream file(path, std::ios::binary);
  if (!file.write(bytes.data(), std::ssize(bytes)).flush())
    throw std::invalid_argument("OUTPUT is " + path + ", which cannot be written; choose another path");
}
