// Saved models that cannot change silently. Files are safetensors, and the same in C++ and Python.
#pragma once

#include <discosphere/basis/convention.h>

#include <torch/nn/module.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace discosphere {

// Writes the parameters and buffers, and what each spherical layer computes. Follows links, and refuses a
// read-only file. If it fails, an earlier file at `path` is still whole.
void save(const torch::nn::Module& model, const std::filesystem::path& path);

// Throws std::invalid_argument, and leaves the model untouched, unless every layer will compute what was
// saved. `convention` states which release trained weights that come without that information.
void load(torch::nn::Module& model, const std::filesystem::path& path,
          std::optional<Convention> convention = std::nullopt);

// Moves each layer to the given convention or zero_support, and rescales its weights so that its outputs
// stay the same. Returns a line for each layer that no weights can move, and that is left as it was.
std::vector<std::string> migrate(torch::nn::Module& model, std::optional<Convention> convention,
                                 std::optional<ZeroSupport> zero_support = std::nullopt);

}  // namespace discosphere
