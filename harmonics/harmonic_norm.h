// How the coefficients of a spherical harmonic transform are scaled.
#pragma once

#include <cstdint>
#include <string_view>

namespace discosphere {

enum class HarmonicNorm : uint8_t {
  Ortho,    // those of the orthonormal harmonics
  FourPi,   // √(4π) times those
  Schmidt,  // √(4π / (2l + 1)) times those
};

// From "ortho", "four-pi" or "schmidt". torch-harmonics' "unnorm" and "backward" are "four-pi".
HarmonicNorm harmonic_norm_named(std::string_view name);
std::string_view name_of(HarmonicNorm norm);

}  // namespace discosphere
