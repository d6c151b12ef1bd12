// What the GPU's planner may choose from. Users have one switch; tests and tuning can force every choice.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>

namespace discosphere::detail::gpu {

// The kernels of a convolution's direct rings.
enum class DirectForm : uint8_t {
  Separate,  // a stencil kernel writes the K-fold matrix, and a second kernel mixes it
  Fused,     // one kernel gathers into shared memory and mixes there
  Folded,    // one kernel folds the weights into the filter, for narrow groups
};

// How a backward pass that upsamples sums its gradient.
enum class GradientSums : uint8_t { VectorAtomics, ScalarAtomics, Gather };

// An absent choice is the planner's. One that a layer or the card rules out is ignored.
struct Choices {
  // Allows DirectForm::Fused and Folded, our own FFT, fused modes and tiled attention.
  bool fused_kernels = false;

  std::optional<DirectForm> direct_form{};
  std::optional<GradientSums> sums{};
  std::optional<double> spectral_share{};  // of the rings, from both ends of the grid
  std::optional<bool> mixes_on_input{};    // in the spectral form
  std::optional<bool> own_fft{};
  std::optional<bool> fused_modes{};  // the spectral stencil and mixing in one kernel
  std::optional<bool> tiled_attention{};

  auto operator<=>(const Choices& other) const = default;
};

// Reads DISCOSPHERE_FUSED_KERNELS.
Choices choices_from_environment();

// For the whole process. At first they are the environment's.
Choices current_choices();
void set_choices(const Choices& choices);

}  // namespace discosphere::detail::gpu
