// The fused kernels against the oracle, at sizes around their tiles. The other oracle tests take them too, in
// runs of their own.
#include "../layers/cases.h"
#include "attention_check.h"
#include "conv_check.h"

namespace {

using namespace support;

constexpr ds::detail::Range kDirectOnly{0, 1};
constexpr ds::detail::Range kSpectralOnly{1, 3};

oracle::Filter two_rings(int64_t in, int64_t out, double cutoff, const char* basis = "zernike",
                         const std::vector<int64_t>& shape = {2}) {
  return {Grid::from_rings({1.5, 1.6}, {0.9, 1.1}, in), Grid::from_rings({1.53, 1.62}, {1.2, 0.8}, out),
          basis, shape, cutoff};
}

// On one multiprocessor, and with the backward pass direct on the chosen input rings alone.
void check_weight_gradient(const oracle::Filter& filter, Channels channels, bool (*is_direct)(int64_t ring)) {
  const auto plan = plan_of(filter);
  Schedule schedule;
  for (int64_t ring = 0; ring < filter.in.nlat(); ++ring)
    (is_direct(ring) ? schedule.adjoint.direct : schedule.adjoint.spectral).push_back(ring);
  const Tensors inputs{
      random_field(2, channels.in, filter.in, at::kFloat),
      torch::randn({channels.out, channels.in / channels.groups, plan->stencil().basis_size}),
      torch::zeros({channels.out})};
  const Tensor grad = random_field(2, channels.out, filter.out, at::kFloat);
  gpu::TensorPass pass({*plan, channels.groups, schedule}, true, placed(grad));
  pass.layer_input = placed(inputs[0]);
  pass.gradient = torch::zeros_like(inputs[1]).to(gpu_device());
  execute(pass, /*tiny_card=*/true);
  const Tensors expected =
      with_gradients(dense_convolution(filter, channels.groups), in_float64(inputs), grad);
  EXPECT_TRUE(near(pass.gradient.cpu(), expected[2], tolerance_of(at::kFloat)));
}

TEST(GpuFusedConv, WidthsAroundSquaresAndBlocks) {
  choose_kernels("fused");
  check(two_rings(5, 5, 1.4),
        {{1, 15}, {15, 16}, {16, 17}, {17, 63}, {64, 4}, {65, 8}, {4, 128}, {3, 129}, {40, 66, 2}},
        kTypes.size(), 0, kDirectOnly);
  check(two_rings(6, 3, 1.4, "morlet", {3, 3}), {{20, 65}, {129, 8}}, kTypes.size(), 0, kDirectOnly);
}

TEST(GpuFusedConv, LengthsAroundSquaresAndBlocks) {
  choose_kernels("fused");
  for (const int64_t length : {15, 16, 17, 31, 33, 63, 64, 65, 129})
    check(two_rings(length, length, 0.45), {{4, 8}}, 3, 0, kDirectOnly);
}

// Each block of the weight's gradient has more items than one launch takes.
TEST(GpuFusedConv, ManyRingsTakeSeveralLaunches) {
  choose_kernels("fused");
  const oracle::Filter filter{Grid::legendre_gauss(35, 2), Grid::legendre_gauss(35, 2), "zernike", {2}, 0.1};
  check_weight_gradient(filter, {34, 6, 2}, [](int64_t /*ring*/) { return true; });
}

TEST(GpuFusedConv, DirectRingsThatNoDiskReaches) {
  const oracle::Filter filter{Grid::equiangular(9, 8), Grid::from_rings({1.55}, {}, 4), "zernike", {2}, 0.5};
  for (const char* kernels : {"default", "fused", "folded"}) {
    choose_kernels(kernels);
    check_weight_gradient(filter, {4, 4}, [](int64_t ring) { return ring < 2; });
  }
}

TEST(GpuFusedConv, Tf32) {
  choose_kernels("fused");
  allow_tf32(true);
  check(two_rings(70, 35, 0.3, "morlet", {3, 3}), {{20, 17}, {5, 68}}, 1, 0, kDirectOnly);
  check(two_rings(17, 17, 0.5), {{66, 6, 2}}, 1, 0, kDirectOnly);
}

// 45 pairs of channels leave 5 points abreast, and so 40 to a block.
TEST(GpuFusedFolded, LengthsAndPairsAroundBlocks) {
  choose_kernels("folded");
  for (const int64_t length : {4, 5, 6, 39, 40, 41})
    check(two_rings(2 * length, length, 1.0, "morlet", {3, 3}), {{5, 45, 5}, {45, 5, 5}}, 1, 0, kDirectOnly);
  check(two_rings(9, 9, 0.8), {{255, 255, 255}, {257, 257, 257}, {256, 1}, {264, 22, 22}, {64, 2, 2}},
        kTypes.size(), 0, kDirectOnly);
}

// A block mixes up to 256 channels. 257 in a group fall back.
TEST(GpuFusedModes, GroupsAndWidthsAroundBlocks) {
  choose_kernels("fused");
  check(two_rings(6, 6, 1.2, "morlet", {3, 3}),
        {{2, 2, 2}, {5, 45, 5}, {252, 21, 21}, {22, 264, 22}, {257, 257, 257}, {512, 2, 2}, {2, 514, 2}}, 1,
        0, kSpectralOnly);
  check(two_rings(104, 52, 0.2, "morlet", {3, 3}), {{5, 45, 5}, {24, 2, 2}}, kTypes.size(), 0, kSpectralOnly);
}

TEST(GpuFusedModes, EveryBasisSizeAndLongitudeRatio) {
  choose_kernels("fused");
  for (const int64_t size : {1, 4, 5, 9, 10, 12, 13})
    check(two_rings(8, 8, 1.3, "morlet", {1, size}), {{2, 6, 2}, {6, 2, 2}}, 1, 0, kSpectralOnly);
  for (const auto& [in, out] : {std::pair{12, 4}, {4, 12}, {12, 9}, {7, 11}, {1, 5}, {6, 1}})
    check(two_rings(in, out, 1.65), {{2, 6, 2}, {8, 2, 2}}, 1, 0, kSpectralOnly);
}

// Some disks are empty, and the rings' longitudes are shifted, which splits functions into two parts.
TEST(GpuFusedModes, ManyRingsShiftedGridsAndFillValues) {
  choose_kernels("fused");
  check({Grid::equiangular(37, 4), Grid::legendre_gauss(19, 4), "zernike", {2}, 0.2},
        {{3, 6, 3}, {40, 40, 40}}, 1, 0, {2, 5});
  const Grid cells = Grid::from_rings({0.2, 0.5, 1.5, 2.9}, {}, 10, 0.31);
  check({cells, Grid::equiangular(9, 15), "morlet", {2, 2}, 0.35}, {{6, 2, 2}}, 1);
  check({Grid::equiangular(9, 15), cells, "morlet", {2, 2}, 0.25}, {{2, 6, 2}}, 1);
  check({Grid::equiangular(7, 20), Grid::legendre_gauss(5, 12), "zernike", {2}, 0.6}, {{6, 2, 2}, {2, 6, 2}},
        1, 1e20);
}

// 14 has a factor that our FFT lacks, and 9 is odd: those two fall back.
TEST(GpuFusedFft, EveryRadixAndColumnsAroundABlock) {
  choose_kernels("fused");
  for (const int64_t length : {2, 4, 6, 8, 10, 16, 18, 50, 64, 66, 120, 14, 9})
    check(two_rings(length, length, 0.9), {{7, 9}}, 1, 0, kSpectralOnly);
  check(two_rings(360, 48, 0.1), {{8, 2, 2}}, kTypes.size(), 0, kSpectralOnly);
  check(two_rings(12, 30, 0.9), {{34, 42, 2}}, kTypes.size(), 0, kSpectralOnly);
}

TEST(GpuFusedFft, ALargeChannelLeavesItsSmallNeighbourAlone) {
  choose_kernels("fused");
  const Grid grid = Grid::legendre_gauss(3, 60);
  const auto options =
      ds::DiscoConvOptions(2, 2, grid, grid).cutoff(0.7).groups(2).algorithm(ds::Algorithm::Spectral);
  const Tensor weight = torch::randn({2, 1, options.basis().size()}).to(gpu_device());
  const Tensor input = placed(random_field(1, 2, grid, at::kFloat) * 1e-5);
  const Tensor alone = ds::disco_conv(input, weight, {}, options).select(1, 1).cpu();
  input.select(1, 0).add_(1e5);
  EXPECT_TRUE(ds::disco_conv(input, weight, {}, options).select(1, 1).cpu().equal(alone));
}

TEST(GpuFusedAttention, HeadWidthsAroundSquaresAndSlices) {
  choose_kernels("fused");
  allow_tf32(true);
  for (const Widths widths :
       {Widths{2, 15, 17}, {2, 16, 16}, {1, 17, 63}, {1, 65, 8}, {1, 24, 65}, {1, 128, 136}})
    check_attention(Grid::legendre_gauss(2, 9), Grid::legendre_gauss(2, 6), 1.3, widths, kTypes.size());
}

TEST(GpuFusedAttention, LengthsAroundWarpsBlocksAndWindows) {
  choose_kernels("fused");
  allow_tf32(true);
  for (const auto& [in, out] :
       {std::pair{15, 15}, {16, 16}, {17, 17}, {63, 63}, {64, 64}, {65, 65}, {130, 65}, {33, 132}, {97, 5}}) {
    const oracle::Filter grids = two_rings(in, out, 0.5);
    check_attention(grids.in, grids.out, grids.cutoff, {1, 8, 8}, 3);
  }
}

// The cases are in float32, which reaches the tiled kernels only with TF32. On a card the projections take it
// too, so a gradient has passed through up to six rounded products.
TEST(GpuFusedAttention, RecordedCasesWithTf32) {
  choose_kernels("fused");
  allow_tf32(true);
  EXPECT_EQ(check_recorded_cases("NeighborhoodAttentionS2", 6 * tolerance_of(at::kFloat)), 41);
}

// Weights rounded to 16 bits would let the keys' mean into the query's gradient.
TEST(GpuFusedAttention, KeysAndValuesWithAMean) {
  choose_kernels("fused");
  allow_tf32(true);
  check_attention(Grid::equiangular(5, 20), Grid::equiangular(5, 20), 0.9, {1, 8, 8}, kTypes.size(), 60);
}

// The value is exact in TF32. Summed on the tensor cores alone, the 8,192 keys would lose nearly 1e-4 of it.
TEST(GpuFusedAttention, AConstantSurvivesALargeDisk) {
  choose_kernels("fused");
  allow_tf32(true);
  const Grid in = Grid::legendre_gauss(8, 1024);
  const Grid out = Grid::legendre_gauss(1, 2);
  const Tensor key = random_field(1, 8, in, at::kFloat);
  const Tensor output = on_gpu(local_attention(in, out, 3.2, 1, kScale))(
      {random_field(1, 8, out, at::kFloat), key, torch::full_like(key, 280)});
  EXPECT_TRUE(near(output, torch::full_like(output, 280), 2e-6));
}

TEST(GpuFusedAttention, ScoresThatWouldOverflowTheExponential) {
  choose_kernels("fused");
  allow_tf32(true);
  const Grid grid = Grid::equiangular(5, 20);
  for (const double level : {32, -32}) check_attention(grid, grid, 0.9, {1, 8, 8}, kTypes.size(), 0, level);
}

// Against the scalar kernels, which read a point's own disk and nothing else.
TEST(GpuFusedAttention, BadValuesStayInTheirDisks) {
  const Grid grid = Grid::legendre_gauss(3, 70);
  const Function attention = on_gpu(local_attention(grid, grid, 0.3, 1, kScale));
  allow_tf32(true);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    for (size_t spoiled = 0; spoiled < 4; ++spoiled) {
      Tensors fields;
      for (int i = 0; i < 4; ++i) fields.push_back(random_field(1, 8, grid, type));
      const auto run = [&](std::string_view kernels, double bad) {
        choose_kernels(kernels);
        fields[spoiled][0][3][1][62].fill_(bad);
        return torch::stack(with_gradients(attention, {fields[0], fields[1], fields[2]}, fields[3]));
      };
      const Tensor in_disks = ~run("default", NAN).isfinite();
      for (const double bad : {double{NAN}, double{INFINITY}, type == at::kHalf ? 6e4 : 1e20}) {
        SCOPED_TRACE(c10::str(type, ", ", bad, " in field ", spoiled));
        const Tensor expected = run("default", bad);
        const Tensor actual = run("fused", bad);
        const Tensor reached = std::isfinite(bad) ? in_disks : ~expected.isfinite();
        ASSERT_TRUE(reached.any().item<bool>() && !reached.all(-1).any().item<bool>());
        EXPECT_TRUE(std::isfinite(bad) || actual.isfinite().equal(~reached));
        EXPECT_TRUE(
            near(actual.masked_fill(reached, 0), expected.masked_fill(reached, 0), tolerance_of(type)));
      }
    }
  }
}

}  // namespace
