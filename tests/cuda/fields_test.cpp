// The GPU's attention and resampling against the oracle.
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

Function resampling(const Grid& in, const Grid& out) {
  return [=](const Tensors& t) { return ds::resample(t[0], ds::ResampleOptions(in, out)); };
}

void check_resampling(const Grid& in, const Grid& out, int64_t channels, at::ScalarType type, bool aligned) {
  SCOPED_TRACE(c10::str(in, " -> ", out, ", ", channels, " channels, ", type, aligned ? "" : ", unaligned"));
  expect_same_function(on_gpu(resampling(in, out), aligned), dense_interpolation(in, out),
                       {random_field(2, channels, in, type)}, tolerance_of(type));
}

TEST(GpuResample, ChannelCountsAroundPacksInEveryType) {
  for (const at::ScalarType type : kTypes) {
    for (const int64_t channels : {1, 3, 4, 8, 9, 24}) {
      for (const bool aligned : {true, false}) {
        check_resampling(Grid::legendre_gauss(4, 7), Grid::equiangular(7, 10), channels, type, aligned);
      }
    }
  }
}

TEST(GpuResample, AnyTwoGrids) {
  const std::vector<Grid> grids{Grid::equiangular(9, 16), Grid::legendre_gauss(1, 1), Grid::equidistant(5, 7),
                                Grid::legendre_gauss(2, 150), Grid::from_rings({0, 0.4, 2}, {}, 5, -2.3)};
  for (const Grid& in : grids) {
    for (const Grid& out : grids) check_resampling(in, out, 3, at::kDouble, true);
  }
}

// The last sample of a huge batch, which starts at element 2³¹, must give the same as it does alone.
constexpr int64_t kHugeBatch = (1 << 17) + 1;
const Grid kHugeGrid = Grid::equiangular(4, 64);

void check_last_sample(const Function& function, size_t arguments,
                       const std::function<bool(int64_t, int64_t)>& needed) {
  const Tensor field = huge_field({kHugeBatch, 64, 4, 64});
  const Tensor alone = field.slice(0, -1).normal_().clone();
  const Tensors expected = with_gradients(function, Tensors(arguments, alone), alone);
  need_only_blocks(needed);
  const Tensors actual = with_gradients(function, Tensors(arguments, field), field);
  need_only_blocks(nullptr);
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(actual[i].slice(0, -1).equal(expected[i])) << i;
}

TEST(GpuOffsets, AttentionPast2To31) {
  const auto needed = [](int64_t block, int64_t /*blocks*/) { return block % kHugeBatch == kHugeBatch - 1; };
  SKIP_IF_OUT_OF_MEMORY(check_last_sample(local_attention(kHugeGrid, kHugeGrid, 0.1, 1, kScale), 3, needed))
}

TEST(GpuOffsets, ResamplingPast2To31) {
  const auto needed = [](int64_t block, int64_t blocks) { return block >= blocks - blocks / kHugeBatch; };
  const Grid turned = Grid::from_rings(kHugeGrid.colatitudes(), {}, 64, 0.04);
  SKIP_IF_OUT_OF_MEMORY(check_last_sample(resampling(kHugeGrid, turned), 1, needed))
}

}  // namespace
