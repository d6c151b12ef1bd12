// What only the simulator can observe about the fused kernels: their instructions, their traffic, and that
// faults in them show.
#include "attention_check.h"
#include "simulated_fixture.h"
#include "steps.h"

namespace {

using namespace support;

struct FusedStep {
  const char* kernels;
  Step step;

  Tensors run() const {
    choose_kernels(kernels);
    return step.run();
  }

  // Each field once forward. Backward, the inputs and all gradients.
  int64_t least_bytes() const {
    size_t bytes = 2 * step.grad.nbytes();
    for (const Tensor& input : step.inputs) bytes += 3 * input.nbytes();
    return static_cast<int64_t>(bytes);
  }
};

// Rings away from the poles, one cell apart.
Grid belt(int64_t nlat, int64_t nlon) {
  std::vector<double> colatitudes;
  for (int64_t ring = 0; ring < nlat; ++ring)
    colatitudes.push_back(1.2 + 2 * std::numbers::pi * static_cast<double>(ring) / static_cast<double>(nlon));
  return Grid::from_rings(colatitudes, std::vector<double>(nlat, 2.0 / static_cast<double>(nlat)), nlon);
}

FusedStep convolution_step(const char* kernels, const Grid& grid, std::array<int64_t, 3> channels,
                           at::ScalarType type, ds::Algorithm algorithm = ds::Algorithm::Direct) {
  const auto [in, out, groups] = channels;
  const auto options = ds::DiscoConvOptions(in, out, grid, grid)
                           .basis(ds::FilterBasis::morlet(3, 3))
                           .cutoff(9.5 / static_cast<double>(grid.nlon()))
                           .groups(groups)
                           .algorithm(algorithm);
  return {kernels,
          {c10::str(kernels, ' ', name_of(algorithm), " convolution in ", type),
           [=](const Tensors& t) { return ds::disco_conv(t[0], t[1], {}, options); },
           {placed(random_field(1, in, grid, type)), torch::randn({out, in / groups, 9}, type)},
           placed(random_field(1, out, grid, type)),
           false}};
}

FusedStep attention_step(const Grid& grid, int64_t width, at::ScalarType type) {
  const auto field = [&] { return placed(random_field(1, width, grid, type)); };
  return {"fused",
          {c10::str("attention in ", type),
           local_attention(grid, grid, 9.5 / static_cast<double>(grid.nlon()), 1, kScale),
           {field(), field(), field()},
           field(),
           false}};
}

bool same_numbers(const Tensors& actual, const Tensors& expected) {
  return std::ranges::equal(actual, expected, [](const Tensor& a, const Tensor& b) {
    return a.nan_to_num(7, 8, 9).equal(b.nan_to_num(7, 8, 9));
  });
}

TEST_F(Simulated, Float32TakesTensorCoresOnlyIfPyTorchAllowsTf32) {
  const Grid grid = belt(2, 20);
  for (const bool allowed : {false, true}) {
    allow_tf32(allowed);
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
      for (const FusedStep& step :
           {convolution_step("fused", grid, {4, 4, 1}, type), attention_step(grid, 8, type)}) {
        simulator::record() = {};
        step.run();
        EXPECT_EQ(simulator::record().matrix_products > 0, allowed || type != at::kFloat) << step.step.name;
      }
    }
  }
}

TEST_F(Simulated, AGuardAgainstTf32OverridesTheFlag) {
  allow_tf32(true);
  const at::NoTF32Guard guard;
  convolution_step("fused", belt(2, 20), {4, 4, 1}, at::kFloat).run();
  attention_step(belt(2, 20), 8, at::kFloat).run();
  EXPECT_EQ(simulator::record().matrix_products, 0);
}

TEST_F(Simulated, ALongSumOfWeightGradientsDoesNotShrink) {
  choose_kernels("fused");
  allow_tf32(true);
  simulator::settings().multiprocessors = 1;
  constexpr int64_t kBatch = 500;
  const Grid grid = belt(2, 64);
  const auto options = ds::DiscoConvOptions(4, 4, grid, grid).cutoff(0.11).algorithm(ds::Algorithm::Direct);
  const Tensor weight = torch::randn({4, 4, options.basis().size()}).requires_grad_();
  const Tensor sample = 5 + random_field(1, 4, grid, at::kFloat);
  const auto gradient = [&](int64_t batch) {
    const Tensor field = placed(sample.expand({batch, -1, -1, -1}));
    need_only_blocks([](int64_t /*block*/, int64_t /*blocks*/) { return false; });
    const Tensor output = ds::disco_conv(field, weight, {}, options);
    need_only_blocks(nullptr);
    return torch::autograd::grad({output}, {weight}, {field})[0];
  };
  // The 512 additions of one launch are each short by half a last digit on average. All 4,000 would lose
  // 1e-4.
  EXPECT_TRUE(near(gradient(kBatch), kBatch * gradient(1), 256 * 0x1p-23));
}

// The tests of streams and graphs on a card take these steps.
TEST_F(Simulated, TheTrainingStepsReachEveryFusedKernelRepeatBitwiseAndCanBeCaptured) {
  simulator::settings().counts_traffic = true;
  choose_sums("gather");
  for (const char* kernels : {"fused", "folded"}) {
    choose_kernels(kernels);
    for (const Step& step : training_steps()) {
      const Tensors first = step.run();
      simulator::settings().capturing_graph = true;
      EXPECT_TRUE(same_numbers(step.run(), first)) << step.name;
      simulator::settings().capturing_graph = false;
    }
  }
  for (const char* name : {"GatherAndMix", "GatherAndCorrelate", "FoldAndGather", "CorrelateFolded",
                           "AnalyzeRings", "SynthesizeRings", "ExpandAndMixModes", "SpreadAndContractModes",
                           "TiledAttend", "TiledQueryGradients", "TiledKeyGradients"})
    EXPECT_TRUE(simulator::record().kernel_traffic.contains(name)) << name;
}

TEST_F(Simulated, WithoutTheSwitchNoFusedKernelRuns) {
  gpu::set_choices({});
  allow_tf32(true);
  simulator::settings().counts_traffic = true;
  const Grid grid = belt(2, 20);
  convolution_step("", grid, {16, 16, 1}, at::kHalf).step.run();
  convolution_step("", grid, {4, 4, 4}, at::kHalf).step.run();
  convolution_step("", grid, {4, 4, 4}, at::kHalf, ds::Algorithm::Spectral).step.run();
  attention_step(grid, 8, at::kHalf).step.run();
  EXPECT_EQ(simulator::record().matrix_products, 0);
  EXPECT_TRUE(simulator::record().kernel_traffic.contains("Transpose"));
  for (const char* name : {"FoldAndGather", "AnalyzeRings", "ExpandAndMixModes"})
    EXPECT_FALSE(simulator::record().kernel_traffic.contains(name));
}

TEST_F(Simulated, EveryPlantedFaultInTheFusedKernelsShows) {
  const Grid grid = belt(3, 72);
  std::vector<FusedStep> steps{
      convolution_step("fused", grid, {24, 24, 1}, at::kBFloat16),
      convolution_step("folded", grid, {6, 2, 2}, at::kFloat),
      convolution_step("fused", grid, {3, 3, 1}, at::kFloat, ds::Algorithm::Spectral),
      convolution_step("fused", belt(9, 72), {24, 8, 8}, at::kFloat, ds::Algorithm::Spectral),
      attention_step(grid, 8, at::kBFloat16)};
  std::set<simulator::Site> barriers;
  std::set<simulator::Site> unmissed;
  std::set<simulator::Site> waits;
  for (const FusedStep& step : steps) {
    SCOPED_TRACE(step.step.name);
    simulator::settings() = {};
    simulator::record() = {};
    const Tensors expected = step.run();
    const simulator::Record clean = simulator::record();
    EXPECT_TRUE(same_numbers(step.run(), expected));
    const auto shows = [&](auto member, const auto& fault) {
      simulator::settings() = {};
      simulator::settings().*member = fault;
      return !same_numbers(step.run(), expected);
    };
    for (const simulator::Site& site : clean.barriers) {
      if (barriers.insert(site).second && !shows(&simulator::Settings::dropped_barrier, site))
        unmissed.insert(site);
    }
    for (const simulator::Site& site : clean.waits) {
      waits.insert(site);
      EXPECT_TRUE(shows(&simulator::Settings::dropped_wait, site)) << site.first << ':' << site.second;
    }
    using enum simulator::Fragment;
    for (const simulator::Fragment fragment : {A, B, Sums, Load, TransposedLoad}) {
      EXPECT_TRUE(clean.matrix_products == 0 || shows(&simulator::Settings::wrong_layout, fragment));
    }
  }
  EXPECT_EQ(barriers.size(), 11U);
  // Attention's vote on bad values, which changes nothing in a clean field.
  ASSERT_EQ(unmissed.size(), 1U) << testing::PrintToString(unmissed);
  EXPECT_TRUE(unmissed.begin()->first.ends_with("windows.h"));
  EXPECT_EQ(waits.size(), 3U);
}

simulator::Traffic traffic_of(const FusedStep& step) {
  simulator::settings().counts_traffic = true;
  simulator::record() = {};
  step.run();
  return simulator::record().traffic;
}

// The L2 here holds a few rings of a field, and far from all of it.
TEST_F(Simulated, FusedKernelsMoveAtMostTwiceTheLeastBytesWithoutBankConflicts) {
  const Grid grid = belt(24, 128);
  simulator::settings().l2_bytes = 192 << 10;
  const auto check_step = [](const FusedStep& step, int64_t launches) {
    SCOPED_TRACE(step.step.name);
    const simulator::Traffic traffic = traffic_of(step);
    EXPECT_EQ(traffic.launches, launches);
    EXPECT_GE(traffic.global_bytes, step.least_bytes());
    EXPECT_LE(traffic.global_bytes, 2 * step.least_bytes());
    EXPECT_GT(traffic.shared_accesses, 0);
    EXPECT_EQ(traffic.bank_conflicts, 0);
  };
  check_step(convolution_step("fused", grid, {32, 32, 1}, at::kBFloat16), 3);
  check_step(convolution_step("fused", grid, {16, 16, 1}, at::kFloat), 3);
  check_step(convolution_step("folded", grid, {45, 5, 5}, at::kFloat), 3);
  check_step(convolution_step("folded", grid, {24, 2, 2}, at::kHalf), 3);
  check_step(attention_step(grid, 32, at::kHalf), 3);
  allow_tf32(true);
  check_step(convolution_step("fused", grid, {16, 16, 1}, at::kFloat), 3);
  check_step(attention_step(grid, 16, at::kFloat), 3);

  const FusedStep separate = convolution_step("default", grid, {16, 16, 1}, at::kFloat);
  EXPECT_GT(traffic_of(separate).global_bytes, 2 * separate.least_bytes());
}

TEST_F(Simulated, TheFusedFftReplacesTheTransposesAndTouchesEachNumberOnce) {
  const FusedStep step =
      convolution_step("fused", belt(4, 120), {48, 16, 4}, at::kFloat, ds::Algorithm::Spectral);
  traffic_of(step);
  const auto& kernels = simulator::record().kernel_traffic;
  EXPECT_FALSE(kernels.contains("Transpose"));
  simulator::Traffic traffic = kernels.at("AnalyzeRings");
  traffic += kernels.at("SynthesizeRings");
  EXPECT_EQ(traffic.launches, 5);
  EXPECT_EQ(traffic.bank_conflicts, 0);
  EXPECT_EQ(traffic.uncoalesced_accesses, 0);
  // A field, and a spectrum of its size.
  EXPECT_LE(static_cast<double>(traffic.global_bytes), 2.1 * static_cast<double>(step.least_bytes()));
}

// With fewer groups the filters' spectra would outweigh the fields'.
TEST_F(Simulated, FusedModesTakeOneLaunchForAllRingsAndWriteNoMatrix) {
  simulator::settings().l2_bytes = 64 << 10;
  for (const auto& [channels, launches] :
       {std::pair{std::array<int64_t, 3>{240, 20, 20}, 2}, {{20, 180, 20}, 3}}) {
    const FusedStep step =
        convolution_step("fused", belt(24, 128), channels, at::kFloat, ds::Algorithm::Spectral);
    traffic_of(step);
    const auto& kernels = simulator::record().kernel_traffic;
    EXPECT_FALSE(kernels.contains("ExpandModes") || kernels.contains("ContractModes"));
    simulator::Traffic traffic = kernels.at("ExpandAndMixModes");
    traffic += kernels.at("SpreadAndContractModes");
    EXPECT_EQ(traffic.launches, launches);
    EXPECT_EQ(traffic.bank_conflicts, 0);
    EXPECT_LE(traffic.global_bytes, 2 * step.least_bytes());
  }
}

TEST_F(Simulated, FusedKernelsFitASmallerSharedMemory) {
  const Grid grid = belt(2, 70);
  allow_tf32(true);
  int device = 200;
  for (const FusedStep& step :
       {convolution_step("fused", grid, {4, 128, 1}, at::kFloat), attention_step(grid, 64, at::kFloat)}) {
    simulator::settings() = {};
    const Tensors expected = step.run();
    simulator::settings().device = ++device;
    simulator::settings().max_shared_bytes = 99 << 10;
    simulator::record() = {};
    EXPECT_TRUE(agree(step.run(), expected));
    EXPECT_GT(simulator::record().matrix_products, 0);
  }
}

}  // namespace
