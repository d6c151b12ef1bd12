// The GPU's planner, for a described card. The tests give it layers whose best plan no sane constants would
// change.
#include "conv_check.h"

#include <discosphere/attention/cuda/planner.h>

namespace {

using namespace support;
using ds::detail::Element;

gpu::Gpu large_card(bool fused_kernels) {
  gpu::Gpu card{
      .l2_bytes = 50 << 20, .max_shared_bytes = 227 << 10, .major_version = 9, .multiprocessors = 132};
  card.choices.fused_kernels = fused_kernels;
  return card;
}

gpu::GpuPlan planned(const gpu::Gpu& card, const oracle::Filter& filter, const ds::detail::Mixing& mixing,
                     ds::Algorithm algorithm = ds::Algorithm::Auto, Element element = Element::BFloat16) {
  return gpu::plan_convolution(card, *plan_of(filter), mixing, algorithm, element);
}

oracle::Filter on_grid(int64_t nlat, int64_t nlon, double cutoff, int64_t shrink = 1) {
  return {Grid::equiangular(nlat, nlon),
          Grid::equiangular(nlat / shrink, nlon / shrink),
          "morlet",
          {3, 3},
          cutoff};
}

TEST(GpuPlanner, TakesTheSpectralFormWhereItRepaysItsLaunchesOrIsAskedFor) {
  const gpu::Gpu card = large_card(false);
  EXPECT_TRUE(planned(card, on_grid(19, 36, 0.6), {1, 4, 4}).schedule.forward.spectral.empty());
  EXPECT_TRUE(planned(card, on_grid(91, 720, 0.2), {1, 512, 512}).schedule.forward.direct.empty());
  EXPECT_TRUE(planned(card, on_grid(19, 36, 0.6), {1, 4, 4}, ds::Algorithm::Spectral)
                  .schedule.adjoint.direct.empty());
  EXPECT_TRUE(planned(card, on_grid(91, 720, 0.2), {1, 512, 512}, ds::Algorithm::Direct)
                  .schedule.adjoint.spectral.empty());

  const ds::detail::RingSplit rings =
      planned(card, on_grid(721, 1440, 0.0045), {1, 256, 256}).schedule.forward;
  ASSERT_FALSE(rings.spectral.empty());
  EXPECT_EQ(rings.spectral.front(), 0);
  EXPECT_TRUE(std::ranges::binary_search(rings.direct, 360));
}

TEST(GpuPlanner, FiltersTheSideWithFewerChannels) {
  const auto side = [](const ds::detail::Mixing& mixing) {
    return planned(large_card(false), on_grid(91, 180, 0.2), mixing, ds::Algorithm::Spectral)
        .schedule.mixing_side;
  };
  EXPECT_EQ(side({1, 512, 16}), Side::Input);
  EXPECT_EQ(side({1, 16, 512}), Side::Output);
}

TEST(GpuPlanner, TakesFusedKernelsOnlyBehindTheSwitchAndOnCardsThatHaveThem) {
  const oracle::Filter filter = on_grid(361, 720, 0.009);
  const auto form = [&](const gpu::Gpu& card, const ds::detail::Mixing& mixing,
                        Element element = Element::BFloat16) {
    return planned(card, filter, mixing, ds::Algorithm::Direct, element).forward.direct;
  };
  gpu::Gpu card = large_card(true);
  EXPECT_EQ(form(card, {5, 9, 1}), gpu::DirectForm::Folded);
  EXPECT_EQ(form(card, {1, 64, 64}), gpu::DirectForm::Fused);
  EXPECT_EQ(form(card, {1, 2048, 2048}), gpu::DirectForm::Separate);
  EXPECT_EQ(form(card, {5, 9, 1}, Element::Float64), gpu::DirectForm::Separate);
  card.major_version = 7;
  EXPECT_EQ(form(card, {1, 64, 64}), gpu::DirectForm::Separate);

  card = large_card(false);
  card.choices.direct_form = gpu::DirectForm::Fused;
  card.choices.own_fft = true;
  EXPECT_EQ(form(card, {1, 64, 64}), gpu::DirectForm::Separate);
  EXPECT_FALSE(planned(card, filter, {1, 64, 64}).forward.own_fft);
  card.choices.fused_kernels = true;
  EXPECT_TRUE(planned(card, filter, {1, 64, 64}).forward.own_fft);
  card.max_shared_bytes = 40 << 10;
  EXPECT_FALSE(planned(card, filter, {1, 64, 64}).forward.own_fft);
}

TEST(GpuPlanner, FusesTheModesOfGroupsWithOneChannelOnEitherSide) {
  const auto fuses = [](bool fused_kernels, const ds::detail::Mixing& mixing) {
    const gpu::GpuPlan plan =
        planned(large_card(fused_kernels), on_grid(91, 180, 0.2), mixing, ds::Algorithm::Spectral);
    EXPECT_EQ(plan.forward.fuses_modes, plan.backward.fuses_modes);
    return plan.forward.fuses_modes;
  };
  EXPECT_TRUE(fuses(true, {65, 12, 1}));
  EXPECT_TRUE(fuses(true, {65, 1, 12}));
  EXPECT_FALSE(fuses(true, {65, 2, 12}));
  EXPECT_FALSE(fuses(false, {65, 12, 1}));
}

TEST(GpuPlanner, NeverFoldsADenseLayerEvenOnTheSmallestDisks) {
  const gpu::GpuPlan plan = planned(large_card(true), on_grid(181, 360, 0.0175), {1, 64, 64},
                                    ds::Algorithm::Direct, Element::Float32);
  EXPECT_NE(plan.forward.direct, gpu::DirectForm::Folded);
  EXPECT_NE(plan.backward.direct, gpu::DirectForm::Folded);
}

// NOLINTBEGIN(concurrency-mt-unsafe)
TEST(GpuPlanner, TheSwitchIsOffUnlessItIsOne) {
  const auto with_switch = [](const char* value) {
    setenv("DISCOSPHERE_FUSED_KERNELS", value, /*replace=*/1);
    return gpu::choices_from_environment();
  };
  EXPECT_EQ(with_switch("1"), gpu::Choices{.fused_kernels = true});
  EXPECT_EQ(with_switch("0"), gpu::Choices{});
  EXPECT_EQ(with_switch(""), gpu::Choices{});
  EXPECT_REFUSED(with_switch("on"), "DISCOSPHERE_FUSED_KERNELS is \"on\"", "expected 0 or 1");
  unsetenv("DISCOSPHERE_FUSED_KERNELS");
  EXPECT_EQ(gpu::choices_from_environment(), gpu::Choices{});
}
// NOLINTEND(concurrency-mt-unsafe)

TEST(GpuPlanner, ChoosesAtomicsWhereTheySaveMuchMixingUnlessTold) {
  const oracle::Filter filter = on_grid(92, 180, 0.05, 4);
  const auto scatters = [&](const gpu::Gpu& card, int64_t channels) {
    return planned(card, filter, {1, channels, channels}, ds::Algorithm::Direct, Element::Float32)
        .backward.scatters;
  };
  gpu::Gpu card = large_card(true);
  EXPECT_TRUE(scatters(card, 1024));
  EXPECT_FALSE(scatters(card, 1));
  card.choices.sums = gpu::GradientSums::Gather;
  EXPECT_FALSE(scatters(card, 1024));
  card.choices.sums = gpu::GradientSums::ScalarAtomics;
  EXPECT_TRUE(scatters(card, 1));
  card.deterministic = true;
  EXPECT_FALSE(scatters(card, 1024));
}

TEST(GpuPlanner, TilesAttentionOnWideDisksAndFloat32OnlyWithTf32) {
  const Grid grid = Grid::equiangular(91, 180);
  const auto tiled = [&](const gpu::Gpu& card, double cutoff, Element element, int64_t width = 64) {
    const auto plan = ds::detail::attention_plan({grid, grid, cutoff, ds::kDefaultConvention});
    const gpu::AttentionKernels kernels = gpu::plan_attention(card, *plan, {2, width, width}, element);
    EXPECT_EQ(kernels.tiled_forward, kernels.tiled_backward);
    return kernels.tiled_forward;
  };
  gpu::Gpu card = large_card(true);
  EXPECT_TRUE(tiled(card, 0.4, Element::Float16));
  EXPECT_FALSE(tiled(large_card(false), 0.4, Element::Float16));
  card.choices.tiled_attention = true;
  EXPECT_FALSE(tiled(card, 0.4, Element::Float16, 1024));
  EXPECT_FALSE(tiled(card, 0.4, Element::Float32));
  card.allow_tf32 = true;
  EXPECT_TRUE(tiled(card, 0.4, Element::Float32));
  EXPECT_FALSE(tiled(card, 0.4, Element::Float64));
}

TEST(GpuPlanner, APrintedLayerShowsItsPlan) {
  const Grid grid = Grid::equiangular(5, 8);
  ds::DiscoConv convolution(
      ds::DiscoConvOptions(4, 4, grid, grid).cutoff(1).algorithm(ds::Algorithm::Direct));
  ds::NeighborhoodAttention attention(ds::AttentionOptions(8, grid, grid).cutoff(1));
  convolution->to(gpu_device(), at::kHalf);
  attention->to(gpu_device(), at::kHalf);
  const auto shows = [](const auto& layer, const char* text) {
    return c10::str(*layer).find(text) != std::string::npos;
  };
  EXPECT_TRUE(
      shows(convolution, "GPU plan for float16: rings 0-4 direct (stencil, then mix); backward: rings 0-4"))
      << *convolution;
  EXPECT_TRUE(shows(attention, "GPU plan for float16: scalar; backward: scalar")) << *attention;
  choose_kernels("folded");
  EXPECT_TRUE(shows(convolution, "GPU plan for float16: rings 0-4 direct (weights folded into the filter)"))
      << *convolution;
  attention->to(at::kDouble);
  EXPECT_TRUE(shows(attention, "GPU plan for float64: scalar")) << *attention;
}

}  // namespace
