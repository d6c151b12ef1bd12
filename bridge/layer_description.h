// A layer as both its C++ and its Python module see it: its plan, its parameters, and what a saved model says
// about it. Each kind of layer has one function that makes this.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace discosphere::detail {

class Plan;

struct ParameterSpec {
  enum class Start : uint8_t {
    Given,    // `values` has one number for all entries, or one for each, or none to leave them
    Normal,   // around 0, with the standard deviation values[0]
    Uniform,  // within ±values[0]
  };

  std::string name;
  bool present;
  std::vector<int64_t> shape;
  Start start = Start::Given;
  std::vector<double> values{0};
};

struct LayerDescription {
  std::shared_ptr<const Plan> plan;
  // The options outside the spec that decide what the parameters mean, by their Python names.
  std::map<std::string, double> numbers{};
  // Of "cutoff", "normalization" and "scale", those left to the convention.
  std::vector<std::string> defaults{};
  // In the order in which they are drawn.
  std::vector<ParameterSpec> parameters{};
  // The name of the one that a migration rescales.
  std::string rescaled{};
  // A harmonic transform's lmax and mmax as they were given, with 0 for the default.
  std::map<std::string, int64_t> given{};
  // Whether it is a harmonic layer that `convert` made. Release 0.1 left those to torch-harmonics and
  // recorded none, so it may be absent from a file, and its record from a model.
  bool converted = false;
};

// By their names in a model.
using LayerDescriptions = std::map<std::string, LayerDescription>;

}  // namespace discosphere::detail
