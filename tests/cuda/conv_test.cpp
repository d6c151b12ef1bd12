// The GPU's convolution passes against the oracle, with every schedule forced in turn.
#include "conv_check.h"

namespace {

using namespace support;

TEST(GpuConv, ChannelCountsAroundPacksAndWarps) {
  std::vector<Channels> widths;
  for (const int64_t count : {1, 3, 4, 8, 9, 33, 128, 131, 264}) widths.push_back({count, count % 7 + 1});
  widths.push_back({5, 133});
  check({Grid::equiangular(4, 6), Grid::equiangular(3, 6), "morlet", {3, 3}, 1.3}, widths);
}

TEST(GpuConv, AFillValueReachesItsDisksAlone) {
  const Grid fine = Grid::equiangular(7, 20);
  const Grid coarse = Grid::legendre_gauss(5, 15);
  // Wide enough to leave many clean weights: in the norm of a few, bfloat16's roundings do not average out.
  check({fine, coarse, "zernike", {2}, 0.6}, {{6, 4, 2}, {9, 7}}, 3, 1e20);
  check({coarse, fine, "morlet", {3, 4}, 0.7}, {{2, 3}}, 1, 1e20);
  check({fine, coarse, "zernike", {2}, 0.6}, {{5, 3}}, 2, 1e20);
}

TEST(GpuConv, NarrowAndWideGroupsInEveryType) {
  check({Grid::equiangular(6, 10), Grid::legendre_gauss(3, 5), "zernike", {3}, 0.9},
        {{19, 19, 19}, {5, 45, 5}, {40, 5, 5}, {16, 8}, {34, 42, 2}, {48, 72, 3}}, kTypes.size());
}

TEST(GpuConv, AnyLongitudeRatioInBothCentrings) {
  for (const auto& [in, out] : {std::pair{12, 4}, {4, 12}, {12, 9}, {7, 11}, {1, 5}, {6, 1}}) {
    for (const bool transposed : {false, true}) {
      check({Grid::equiangular(3, in),
             Grid::legendre_gauss(2, out),
             "zernike",
             {2},
             1.65,
             "mean",
             "legacy",
             transposed},
            {{4, 3}});
    }
  }
}

TEST(GpuConv, LongRunsAreSplitIntoSlices) {
  check({Grid::equiangular(3, 270), Grid::equiangular(3, 30), "zernike", {2}, 0.9}, {{20, 2}}, 1);
  check({Grid::equiangular(3, 70), Grid::equiangular(3, 35), "morlet", {3, 3}, 2.1}, {{8, 8}}, kTypes.size());
  check({Grid::equiangular(3, 67), Grid::legendre_gauss(2, 71), "zernike", {2}, 1.0}, {{3, 6, 3}});
}

TEST(GpuConv, EveryBasisSizeUpToSeveralChunks) {
  // Narrow hats miss a grid this small; dividing by their own mean would magnify rounding noise.
  for (const int64_t size : {1, 4, 5, 9, 10, 19}) {
    check({Grid::lobatto(4, 7), Grid::lobatto(3, 7), "piecewise linear", {2, size}, 1.4, "geometric"},
          {{3, 2}, {4, 6, 2}}, 1);
  }
}

TEST(GpuConv, ShiftedGridsAndRingsThatNoDiskReaches) {
  const Grid cells = Grid::from_rings({0.2, 0.5, 1.5, 2.9}, {}, 10, 0.31);
  check({cells, Grid::equiangular(9, 15), "morlet", {2, 2}, 0.35}, {{3, 4}, {4, 2, 2}});
  check({Grid::equiangular(9, 15), cells, "morlet", {2, 2}, 0.25}, {{3, 4}, {4, 2, 2}});
}

TEST(GpuConv, ManyRingsTakeSeveralWindows) {
  check({Grid::equiangular(23, 6), Grid::legendre_gauss(14, 4), "zernike", {2}, 0.3}, {{5, 3}, {3, 6, 3}},
        kTypes.size());
}

Schedule all_spectral(const Grid& grid, Side mixing_side) {
  const ds::detail::RingList rings = gpu::all_rings(ds::detail::size_of(grid));
  return {.mixing_side = mixing_side, .forward = {{}, rings}, .adjoint = {{}, rings}};
}

// Unscaled, the mean's mode would overflow, and the small fields' modes would lose most of their digits.
TEST(GpuConv, Float16SpectraOfLargeAndSmallFields) {
  const Grid grid = Grid::legendre_gauss(2, 360);
  const oracle::Filter filter{grid, grid, "zernike", {2}, 0.3};
  const auto plan = plan_of(filter);
  const Function reference = dense_convolution(filter, 1);
  std::mt19937 random(1);
  for (const auto& [mean, spread, weight, grad_spread] :
       {std::tuple{5e4, 2e3, 0.05, 1e-2}, {0.0, 2e-4, 30.0, 1e2}, {0.0, 1.0, 30.0, 2e-4}}) {
    SCOPED_TRACE(c10::str("mean ", mean, ", spread ", spread));
    const Tensors inputs{(mean + spread * random_field(1, 4, grid)).to(at::kHalf),
                         (weight * torch::randn({3, 4, 3})).to(at::kHalf), torch::zeros({3}, at::kHalf)};
    const Tensor grad = (grad_spread * random_field(1, 3, grid)).to(at::kHalf);
    const Tensors expected = with_gradients(reference, in_float64(inputs), grad);
    for (const Side mixing_side : {Side::Input, Side::Output}) {
      check_layer({*plan, 1, all_spectral(grid, mixing_side)}, inputs, grad, expected, random);
    }
  }
}

TEST(GpuConv, ABadValueDoesNotChangeAFloat16Scale) {
  const Grid grid = Grid::legendre_gauss(4, 400);
  const auto options = ds::DiscoConvOptions(3, 4, grid, grid).cutoff(0.5).algorithm(ds::Algorithm::Spectral);
  const Tensor weight = torch::randn({4, 3, options.basis().size()}, at::kHalf).to(gpu_device());
  const Tensor input = placed(random_field(1, 3, grid, at::kHalf) / 1000, /*aligned=*/false);
  const auto other_rings = [&] { return ds::disco_conv(input, weight, {}, options).slice(2, 1).cpu(); };
  const Tensor expected = other_rings();
  for (const double bad : {NAN, INFINITY}) {
    input[0][1][0][3].fill_(bad);
    EXPECT_TRUE(near(other_rings(), expected, 0));
  }
}

TEST(GpuMemory, TheSpectralFormStaysWithinItsWorkMemory) {
  const Grid grid = Grid::equiangular(181, 24);
  const auto plan = plan_of({grid, grid, "zernike", {2}, 0.02});
  for (const Channels channels : {Channels{60, 5, 5}, {20, 20}}) {
    for (const Side mixing_side : {Side::Input, Side::Output}) {
      const Schedule schedule = all_spectral(grid, mixing_side);
      gpu::TensorPass pass({*plan, channels.groups, schedule}, true,
                           placed(random_field(1, channels.out, grid, at::kHalf)));
      pass.layer_input = placed(random_field(1, channels.in, grid, at::kHalf));
      pass.target = torch::empty_like(pass.layer_input);
      pass.weight =
          torch::randn({channels.out, channels.in / channels.groups, 3}, at::kHalf).to(gpu_device());
      pass.gradient = torch::zeros_like(pass.weight, at::kFloat);
      gpu::Call call(pass.source);
      const auto peak = [&] { return peak_gpu_bytes_of([&] { gpu::execute(call, pass); }); };
      peak();  // makes the tables
      constexpr int64_t kLimit = 500'000;
      EXPECT_GT(peak(), 2 * kLimit);
      call.gpu().work_bytes = kLimit;
      EXPECT_LE(peak(), kLimit) << channels.in << " channels, " << describe(schedule);
    }
  }
}

}  // namespace
