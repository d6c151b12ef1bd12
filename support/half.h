// Scalar conversions of float16. They round to nearest, ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace discosphere::detail {

inline float float_from_float16(uint16_t bits) {
  const uint32_t rest = bits & 0x7fffU;
  // With exponent and mantissa shifted into place, only the exponent's bias is off. A subnormal number must
  // not become a subnormal float on the way: kernels read those as 0.
  const uint32_t exponent_bits = rest >= 0x7c00 ? 224U << 23 : 112U << 23;
  const float magnitude =
      rest < 0x400 ? static_cast<float>(rest) * 0x1p-24F : std::bit_cast<float>((rest << 13) + exponent_bits);
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

inline uint16_t float16_from_float(float value) {
  const float magnitude = std::abs(value);
  uint32_t rest = 0;
  if (std::isnan(value)) {
    rest = 0x7e00;
  } else if (magnitude >= 65520) {
    rest = 0x7c00;
  } else if (magnitude < 0x1p-14F) {
    rest = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - (112U << 23);
    rest = (bits + 0xfff + ((bits >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(rest | (std::signbit(value) ? 0x8000 : 0));
}

}  // namespace discosphere::detail
