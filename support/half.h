// Scalar conversions of float16. They round to nearest, ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace discosphere::detail {

// The bits of a float16, and what to add to move an exponent from its bias, 15, to a float's, 127.
inline constexpr uint32_t kFloat16Sign = 0x8000;
inline constexpr uint32_t kFloat16SmallestNormal = 0x0400;
inline constexpr uint32_t kFloat16Infinity = 0x7c00;
inline constexpr uint32_t kFloat16Nan = 0x7e00;
inline constexpr uint32_t kFloat16Rebias = (127U - 15) << 23;

inline float float_from_float16(uint16_t bits) {
  const uint32_t rest = bits & (kFloat16Sign - 1);
  // With exponent and mantissa shifted into place, only the exponent's bias is off. A subnormal number must
  // not become a subnormal float on the way: kernels read those as 0.
  const uint32_t exponent_bits = rest >= kFloat16Infinity ? 2 * kFloat16Rebias : kFloat16Rebias;
  const float magnitude = rest < kFloat16SmallestNormal ? static_cast<float>(rest) * 0x1p-24F
                                                        : std::bit_cast<float>((rest << 13) + exponent_bits);
  return (bits & kFloat16Sign) != 0 ? -magnitude : magnitude;
}

inline uint16_t float16_from_float(float value) {
  const float magnitude = std::abs(value);
  uint32_t rest = 0;
  if (std::isnan(value)) {
    rest = kFloat16Nan;
  } else if (magnitude >= 65520) {  // halfway from the largest float16 to 2^16
    rest = kFloat16Infinity;
  } else if (magnitude < 0x1p-14F) {
    rest = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - kFloat16Rebias;
    rest = (bits + 0xfff + ((bits >> 13) & 1)) >> 13;
  }
  return static_cast<uint16_t>(rest | (std::signbit(value) ? kFloat16Sign : 0));
}

}  // namespace discosphere::detail
