// What a live layer, in C++ or Python, tells checkpoints about itself.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace discosphere::detail {

struct Stencil;

struct LayerDescription {
  std::string spec;
  // The options outside the spec that decide what the parameters mean, by their Python names.
  std::map<std::string, double> numbers{};
  // Of "cutoff", "normalization" and "scale", those left to the convention.
  std::vector<std::string> defaults{};
  // Convolutions only.
  std::shared_ptr<const Stencil> stencil{};
};

// By their names in a model.
using LayerDescriptions = std::map<std::string, LayerDescription>;

}  // namespace discosphere::detail
