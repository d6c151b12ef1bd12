// The scheduler, and the properties in which its paths differ.
#include "support.h"

#include <discosphere/disco/cpu/execute.h>
#include <discosphere/disco/symmetry.h>
#include <discosphere/support/scratch.h>

#include <cmath>
#include <numeric>

namespace {

using namespace support;
using ds::Algorithm;
using ds::detail::DirectKernel;
using ds::detail::Schedule;
using ds::detail::Side;

// Outside the registry.
ConvPlan own_plan(const oracle::Filter& filter) { return ConvPlan({options_of(filter)}); }

TEST(Schedule, FollowsTheShapeOfTheLayer) {
  const Grid grid = Grid::equiangular(180, 360);
  const ConvPlan small_disk = own_plan({grid, grid, "morlet", {3, 3}, 0.017});
  const ConvPlan large_disk = own_plan({grid, grid, "morlet", {3, 3}, 0.2});
  for (const ds::detail::VectorShape vectors : {ds::detail::VectorShape{16, 32}, {8, 16}, {4, 32}}) {
    SCOPED_TRACE(vectors.floats);
    const auto schedule = [&](const ConvPlan& plan, ds::detail::Mixing mixing) {
      return make_schedule(plan, mixing, Algorithm::Auto, ds::detail::costs_for(vectors));
    };
    EXPECT_EQ(schedule(small_disk, {1, 64, 64}).direct_kernel, DirectKernel::Tiled);
    EXPECT_EQ(schedule(small_disk, {64, 1, 1}).direct_kernel, DirectKernel::Folded);
    EXPECT_GT(schedule(small_disk, {1, 64, 64}).forward.direct.size(), 150U);
    EXPECT_EQ(describe(schedule(large_disk, {1, 2, 32})), "rings 0-179 spectral (stencil, then mix)");
    EXPECT_EQ(describe(schedule(large_disk, {1, 32, 2})), "rings 0-179 spectral (mix, then stencil)");
  }
}

TEST(Schedule, CoversEveryRingOnceAndIsTheSameForARebuiltTable) {
  const oracle::Filter filter{
      Grid::equiangular(121, 240), Grid::legendre_gauss(90, 180), "zernike", {3}, 0.04};
  const ConvPlan plan = own_plan(filter);
  for (const Algorithm algorithm : {Algorithm::Auto, Algorithm::Direct, Algorithm::Spectral}) {
    const Schedule& schedule = plan.schedule({2, 5, 3}, algorithm);
    for (const auto& [split, count] : {std::pair{schedule.forward, 90}, {schedule.adjoint, 121}}) {
      std::vector<int64_t> found;
      std::ranges::merge(split.direct, split.spectral, std::back_inserter(found));
      std::vector<int64_t> all(count);
      std::iota(all.begin(), all.end(), 0);
      EXPECT_EQ(found, all);
      EXPECT_TRUE(algorithm != Algorithm::Direct || split.spectral.empty());
      EXPECT_TRUE(algorithm != Algorithm::Spectral || split.direct.empty());
    }
    EXPECT_EQ(describe(own_plan(filter).schedule({2, 5, 3}, algorithm)), describe(schedule));
  }
}

TEST(Symmetry, IsFoundFromTheTable) {
  const Grid grid = Grid::legendre_gauss(12, 24);
  const ConvPlan smooth = own_plan({grid, grid, "morlet", {2, 2}, 0.6});
  EXPECT_EQ(smooth.symmetry().components.size(), 4U);
  EXPECT_EQ(smooth.symmetry().north_south_signs, (std::vector{1, 1, -1, -1}));

  const Grid lopsided = Grid::from_rings({0.3, 0.7, 1.2, 1.6, 2.4}, {}, 24, 0.05);
  const ConvPlan shifted = own_plan({grid, lopsided, "morlet", {2, 2}, 0.6});
  EXPECT_EQ(shifted.symmetry().components.size(), 8U);
  EXPECT_TRUE(shifted.symmetry().north_south_signs.empty());
}

TEST(ConvKernel, EveryPathKeepsANanInsideItsDisks) {
  const Grid grid = Grid::equiangular(9, 40);
  constexpr double kCutoff = 0.5;
  constexpr int64_t kChannels = 3;
  const ConvPlan plan = own_plan({grid, grid, "morlet", {2, 2}, kCutoff});
  const std::vector<double> reaches = oracle::attention_measure(grid, grid, kCutoff);
  const int64_t points = grid.npoints();
  std::mt19937 random(3);
  for (const int64_t poisoned : {1 * 40 + 39, 4 * 40 + 0, 5 * 40 + 17}) {
    const Buffer x(Element::Float32, 1, grid, kChannels);
    const Buffer w(Element::Float32, kChannels * kChannels * 4);
    x.randomize(random);
    w.randomize(random);
    static_cast<float*>(x.data())[poisoned * kChannels] = NAN;

    // The points at which the result is NaN and should not be, or the reverse; forward and backward.
    const auto strays = [&](const Schedule& schedule) {
      const Buffer y(Element::Float32, 1, grid, kChannels);
      const Buffer dx(Element::Float32, 1, grid, kChannels);
      conv_forward({plan, 1, &schedule}, x.view(), w.data(), nullptr, y.field(), {});
      conv_backward({plan, 1, &schedule}, x.view(), {w.data(), dx.field(), {}, nullptr}, {});
      int64_t count = 0;
      for (const std::vector<double>& values : {y.values(), dx.values()}) {
        for (int64_t i = 0; i < points * kChannels; ++i)
          count += std::isnan(values[i]) != (reaches[i / kChannels * points + poisoned] > 0);
      }
      return count;
    };
    on_every_instruction_set([&] {
      Schedule schedule = plan.schedule({1, kChannels, kChannels}, Algorithm::Direct);
      for (const DirectKernel kernel : {DirectKernel::Tiled, DirectKernel::Folded}) {
        schedule.direct_kernel = kernel;
        EXPECT_EQ(strays(schedule), 0);
      }
      EXPECT_EQ(strays(plan.schedule({1, kChannels, kChannels}, Algorithm::Spectral)), 0);
    });
  }
}

// Too large for the dense oracle, so the direct path, which that oracle checks, stands in.
TEST(ConvKernel, SpectralBandsJoinUpAndStayWithinTheirBudget) {
  const Grid in = Grid::equiangular(401, 512);
  const Grid out = Grid::legendre_gauss(330, 512);
  constexpr int64_t kChannels = 16;
  const ConvPlan plan = own_plan({in, out, "morlet", {1, 2}, 0.012});
  std::mt19937 random(5);
  const Buffer x(Element::Float64, 1, in, kChannels);
  const Buffer g(Element::Float64, 1, out, kChannels);
  const Buffer w(Element::Float64, kChannels * 2);
  for (const Buffer* buffer : {&x, &g, &w}) buffer->randomize(random);

  const auto results = [&](const Schedule& schedule) {
    const Buffer y(Element::Float64, 1, out, kChannels);
    const Buffer dx(Element::Float64, 1, in, kChannels);
    const Buffer dw(Element::Float64, kChannels * 2);
    dw.zero();
    conv_forward({plan, kChannels, &schedule}, x.view(), w.data(), nullptr, y.field(), threads(2));
    conv_backward({plan, kChannels, &schedule}, g.view(), {w.data(), dx.field(), x.view(), dw.data()},
                  threads(2));
    return std::array{y.values(), dx.values(), dw.values()};
  };
  const auto expected = results(plan.schedule({kChannels, 1, 1}, Algorithm::Direct));
  Schedule schedule = plan.schedule({kChannels, 1, 1}, Algorithm::Spectral);
  for (const Side mixing_side : {Side::Input, Side::Output}) {
    schedule.mixing_side = mixing_side;
    ds::detail::take_scratch_peak();
    const auto found = results(schedule);
    EXPECT_LT(ds::detail::take_scratch_peak(), size_t{25} << 20);  // the three fields' spectra take 80 MiB
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 1e-11));
  }
}

}  // namespace
