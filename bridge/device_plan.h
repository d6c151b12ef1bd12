// How a printed layer learns the GPU's plan. The GPU operators, where they are linked, register a planner.
#pragma once

#include <optional>
#include <string>

namespace discosphere::detail {

// Where a layer's parameters are, by name, since the Python binding has no tensors.
struct Placement {
  std::string device;  // as "cuda:0"
  std::string type;    // as "float32"

  template <class Tensor>
  static Placement of(const Tensor& parameter) {
    return {parameter.device().str(), std::string(getDtypeNames(parameter.scalar_type()).first)};
  }
};

template <class... Layer>
struct DevicePlanner {
  std::optional<std::string> (*describe)(const Placement& place, Layer... layer) = nullptr;

  // As in "GPU plan for float32: ...". Nothing unless the GPU operators would run this layer.
  std::optional<std::string> operator()(const Placement& place, Layer... layer) const {
    const std::optional<std::string> plan = describe != nullptr ? describe(place, layer...) : std::nullopt;
    if (!plan) return std::nullopt;
    return "GPU plan for " + place.type + ": " + *plan;
  }
};

}  // namespace discosphere::detail
