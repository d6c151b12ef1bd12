// How a convolution is evaluated. The choices agree up to rounding.
#pragma once

#include <cstdint>
#include <string_view>

namespace discosphere {

enum class Algorithm : uint8_t {
  Auto,      // the cheaper one for each band of rings
  Direct,    // sums over each disk: a NaN or a rounding error stays inside the disks that hold it
  Spectral,  // products after an FFT in longitude: a rounding error spreads along whole rings
};

// From "auto", "direct" or "spectral".
Algorithm algorithm_named(std::string_view name);
std::string_view name_of(Algorithm algorithm);

}  // namespace discosphere
