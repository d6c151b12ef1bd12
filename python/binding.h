// What the parts of discosphere._native share.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <bit>
#include <cstring>
#include <span>

namespace discosphere::detail {

namespace py = pybind11;
using WithoutGil = py::call_guard<py::gil_scoped_release>;
using Numbers = std::vector<int64_t>;

// pybind11 has no holder for a const object. Only const members are bound.
template <class T>
std::shared_ptr<T> held(const std::shared_ptr<const T>& object) {
  return std::const_pointer_cast<T>(object);
}

template <class Enum>
std::optional<Enum> maybe(Enum (*named)(std::string_view), const std::optional<std::string>& name) {
  return name ? std::optional(named(*name)) : std::nullopt;
}

// Long arrays cross as copies of their bytes, so that neither side can outlive the other's memory.
inline py::bytearray to_bytes(std::span<const double> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

inline std::vector<double> from_bytes(std::string_view bytes) {
  std::vector<double> values(bytes.size() / sizeof(double));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(double));
  return values;
}

// Or as the address and the bytes of a dense CPU tensor, which the caller keeps alive: PyTorch's tensors
// offer no buffer.
using Memory = std::pair<uintptr_t, size_t>;

inline std::span<const double> doubles_at(Memory memory) {
  return {std::bit_cast<const double*>(memory.first), memory.second / sizeof(double)};
}

void bind_grids(py::module_& module);
void bind_plans(py::module_& module);
void bind_checkpoints(py::module_& module);
void listen_for_signals();

}  // namespace discosphere::detail
