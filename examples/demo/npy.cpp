#include "npy.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace {

void require(bool condition, const std::string& message) {
  if (!condition) throw std::runtime_error(message);
}

std::string read_bytes(std::istream& file, uintmax_t count, uintmax_t file_size) {
  const uintmax_t left = file_size - static_cast<uintmax_t>(file.tellg());
  require(count <= left, "the file ends too early; save the array again with numpy.save");
  std::string bytes(count, '\0');
  file.read(bytes.data(), std::ssize(bytes));
  return bytes;
}

// The header is a Python dict: {'descr': '<f4', 'fortran_order': False, 'shape': (21, 73, 144), }
std::string value_of(std::string header, const std::string& key) {
  std::ranges::replace(header, '"', '\'');
  std::erase(header, ' ');
  const size_t found = header.find("'" + key + "':");
  require(found != std::string::npos,
          "its header has no '" + key + "'; save the array again with numpy.save");
  const size_t start = found + key.size() + 3;
  const size_t end = header.find_first_of(header[start] == '(' ? ")" : ",}", start);
  std::string value = header.substr(start, end - start);
  std::erase_if(value, [](char letter) { return letter == '\'' || letter == '(' || letter == 'L'; });
  return value;
}

std::vector<int64_t> shape_of(std::string text) {
  std::ranges::replace(text, ',', ' ');
  std::istringstream numbers(text);
  std::vector<int64_t> shape;
  for (int64_t extent = 0; numbers >> extent;) shape.push_back(extent);
  return shape;
}

at::Tensor decode(std::string& bytes, int64_t width) {
  const int64_t count = std::ssize(bytes) / width;
  if (width > 8) {  // numpy.longdouble, which is this platform's long double
    std::vector<long double> wide(count);
    std::memcpy(wide.data(), bytes.data(), bytes.size());
    std::vector<double> narrow(wide.begin(), wide.end());
    return at::from_blob(narrow.data(), {count}, at::kDouble).clone();
  }
  const at::ScalarType type = width == 2 ? at::kHalf : (width == 4 ? at::kFloat : at::kDouble);
  return at::from_blob(bytes.data(), {count}, type).to(at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

at::Tensor read_array(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  require(file && std::filesystem::is_regular_file(path), "there is no such file, or it cannot be read");
  const uintmax_t size = std::filesystem::file_size(path);
  const std::string start = read_bytes(file, std::min<uintmax_t>(size, 8), size);
  require(start.size() == 8 && start.starts_with("\x93NUMPY"),
          "it is not a .npy file; write one array with numpy.save (not savez)");
  uintmax_t header_size = 0;
  const std::string length = read_bytes(file, start[6] == 1 ? 2 : 4, size);
  for (size_t i = 0; i < length.size(); ++i)
    header_size |= uintmax_t{static_cast<uint8_t>(length[i])} << (8 * i);
  const std::string header = read_bytes(file, header_size, size);

  const std::string type = value_of(header, "descr");
  const int64_t width = type.size() > 2 && type[1] == 'f' ? std::strtol(&type[2], nullptr, 10) : 0;
  require(width == 2 || width == 4 || width == 8 || width == sizeof(long double),
          "it holds the type " + type + "; expected floats, so save array.astype('float32')");
  std::vector<int64_t> shape = shape_of(value_of(header, "shape"));
  uintmax_t data_size = width;
  for (const int64_t extent : shape) {
    require(extent > 0,
            "it has an axis of length " + std::to_string(extent) + "; expected at least one field");
    data_size = static_cast<uintmax_t>(extent) > size / data_size ? size + 1 : data_size * extent;
  }
  std::string bytes = read_bytes(file, data_size, size);
  if (type[0] == (std::endian::native == std::endian::little ? '>' : '<')) {
    for (auto number = bytes.begin(); number != bytes.end(); number += width)
      std::reverse(number, number + width);
  }

  std::vector<int64_t> strides(shape.size());
  const bool fortran = value_of(header, "fortran_order") == "True";
  int64_t stride = 1;
  for (size_t i = 0; i < shape.size(); ++i) {
    const size_t axis = fortran ? i : shape.size() - 1 - i;
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return decode(bytes, width).as_strided(shape, strides).contiguous();
}

}  // namespace

at::Tensor read_npy(const std::string& path) {
  try {
    return read_array(path);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error("cannot read " + path + ": " + error.what());
  }
}
