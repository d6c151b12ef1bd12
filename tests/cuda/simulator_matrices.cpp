#include "simulator_matrices.h"

#include <discosphere/support/half.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace simulator {
namespace {

constexpr int kRows = 16;
constexpr int kColumns = 8;
constexpr int kRowWords = 8;

// Number `part` of a word. The first is in the low bits.
template <Factors Type>
float number(uint32_t word, int part) {
  if constexpr (Type == Factors::Tf32) {
    return std::bit_cast<float>(word & kTf32Bits);
  } else if constexpr (Type == Factors::BFloat16) {
    return std::bit_cast<float>(word >> (16 * part) << 16);
  } else {
    return discosphere::detail::float_from_float16(static_cast<uint16_t>(word >> (16 * part)));
  }
}

// Tensor cores do not round their sums to the nearest, but toward zero.
float truncated_sum(float a, float b) {
  const float nearest = a + b;
  const bool too_large = std::isfinite(nearest) && std::abs(nearest) > std::abs(double{a} + b);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(nearest) - (too_large ? 1 : 0));
}

template <Factors Type>
void multiply(WarpRegisters& registers) {
  constexpr int kParts = Type == Factors::Tf32 ? 1 : 2;
  float a[kParts][kRows][kRowWords];
  float b[kParts][kRowWords][kColumns];
  for (int part = 0; part < kParts; ++part) {
    for (int lane = 0; lane < kWarp; ++lane) {
      const int g = lane / 4;
      const int t = lane % 4;
      for (int i = 0; i < 4; ++i) {
        a[part][g + i % 2 * 8][t + i / 2 * 4] = number<Type>(registers.a[lane][i], part);
      }
      for (int i = 0; i < 2; ++i) b[part][t + i * 4][g] = number<Type>(registers.b[lane][i], part);
    }
  }
  // GCC would otherwise vectorise across the rows, and spend its time on shuffles.
  using Row = float __attribute__((vector_size(kColumns * sizeof(float))));
  for (int row = 0; row < kRows; ++row) {
    Row product{};
    for (int part = 0; part < kParts; ++part) {
      for (int word = 0; word < kRowWords; ++word) {
        Row factors;
        std::memcpy(&factors, b[part][word], sizeof(Row));
        product += a[part][row][word] * factors;
      }
    }
    for (int column = 0; column < kColumns; ++column) {
      float& sum = registers.sums[row % 8 * 4 + column / 2][row / 8 * 2 + column % 2];
      sum = truncated_sum(sum, product[column]);
    }
  }
}

template <class Register, int N>
void swap_in_each_lane(Register (&registers)[kWarp][N], int first) {
  for (auto& lane : registers) std::swap(lane[first], lane[first + 1]);
}

}  // namespace

void multiply_fragments(WarpRegisters& registers, Factors factors, Fragment wrong) {
  if (wrong == Fragment::A) swap_in_each_lane(registers.a, 1);
  if (wrong == Fragment::B) swap_in_each_lane(registers.b, 0);
  if (wrong == Fragment::Sums) swap_in_each_lane(registers.sums, 1);
  if (factors == Factors::BFloat16) multiply<Factors::BFloat16>(registers);
  if (factors == Factors::Float16) multiply<Factors::Float16>(registers);
  if (factors == Factors::Tf32) multiply<Factors::Tf32>(registers);
  if (wrong == Fragment::Sums) swap_in_each_lane(registers.sums, 1);
}

void load_fragments(WarpRegisters& registers, bool transposed, Fragment wrong) {
  uint32_t words[4][8][4];
  for (int lane = 0; lane < kWarp; ++lane) std::memcpy(words[lane / 8][lane % 8], registers.rows[lane], 16);
  for (int lane = 0; lane < kWarp; ++lane) {
    const int g = lane / 4;
    const int t = lane % 4;
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto column_g = [&](int row) { return words[matrix][row][g / 2] >> (g % 2 * 16) & 0xffffU; };
      registers.a[lane][matrix] =
          transposed ? column_g(2 * t) | column_g(2 * t + 1) << 16 : words[matrix][g][t];
    }
  }
  if (wrong == (transposed ? Fragment::TransposedLoad : Fragment::Load)) swap_in_each_lane(registers.a, 1);
}

}  // namespace simulator
