// The GPU's neighbourhood attention against the oracle.
#include "attention_check.h"

namespace {

using namespace support;

TEST(GpuAttention, HeadWidthsAroundMultiplesOfEightInEveryType) {
  for (const Widths widths : {Widths{3, 1, 3}, {2, 4, 12}, {1, 8, 8}, {2, 9, 7}, {1, 16, 33}, {1, 64, 64}}) {
    check_attention(Grid::equiangular(4, 10), Grid::legendre_gauss(3, 5), 0.9, widths, kTypes.size());
  }
}

TEST(GpuAttention, WideHeadsUpToAndPastAWarpsRegisters) {
  for (const Widths widths : {Widths{1, 256, 5}, {1, 24, 257}, {1, 1024, 1000}, {1, 1025, 3}}) {
    check_attention(Grid::legendre_gauss(2, 6), Grid::legendre_gauss(2, 3), 1.3, widths);
  }
}

TEST(GpuAttention, AnyLongitudeRatio) {
  for (const auto& [in, out] : {std::pair{40, 20}, {20, 40}, {36, 27}, {7, 37}, {37, 7}, {1, 5}, {6, 1}}) {
    check_attention(Grid::equiangular(7, in), Grid::legendre_gauss(5, out), in == 1 ? 2 : 0.7, {2, 3, 5});
  }
}

TEST(GpuAttention, ShiftedGridsAndKeysThatNobodyReaches) {
  check_attention(Grid::equiangular(13, 24), Grid::from_rings({0.6, 2.5}, {}, 9, -0.4), 0.3, {1, 4, 4});
}

TEST(GpuAttention, LongRunsTakeSeveralSlicesAndChunks) {
  check_attention(Grid::equiangular(3, 140), Grid::equiangular(3, 7), 0.8, {1, 32, 20});
  check_attention(Grid::equiangular(3, 9), Grid::equiangular(3, 135), 0.8, {1, 12, 16});
  check_attention(Grid::legendre_gauss(3, 170), Grid::equiangular(2, 170), 3.2, {1, 4, 3}, 1);
}

}  // namespace
