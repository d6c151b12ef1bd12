#pragma once

#include <cstdint>
#include <string_view>

namespace discosphere {

enum class ResampleMode : uint8_t {
  Bilinear,           // linear in colatitude, then in longitude
  BilinearSpherical,  // the same for values that are angles in radians: each step takes the shorter way round
  Conservative,       // the area-weighted mean of the cells that a cell overlaps, which keeps the integral
};

// From "bilinear", "bilinear-spherical" or "conservative".
ResampleMode resample_mode_named(std::string_view name);
std::string_view name_of(ResampleMode mode);

}  // namespace discosphere
