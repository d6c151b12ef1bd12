#include "dense.h"
#include "support.h"

#include <torch/nn/modules/container/sequential.h>

#include <numbers>

namespace {

using namespace support;
using std::numbers::pi;

Tensor column(const std::vector<double>& per_ring) {
  return torch::tensor(per_ring, at::kDouble).unsqueeze(1);
}

Tensor integral(const Tensor& field, const Grid& grid) {
  return (field * column(grid.weights())).mean(3).sum(2);
}

// A polynomial in x, y and z.
Tensor smooth_field(const Grid& grid) {
  const Tensor theta = column(grid.colatitudes());
  const Tensor lambda =
      torch::arange(grid.nlon(), at::kDouble) * (2 * pi / double(grid.nlon())) + grid.first_longitude();
  return (theta.sin() * lambda.cos() + theta.cos() * (1 + theta.sin() * lambda.sin()))
      .view({1, 1, grid.nlat(), grid.nlon()});
}

Function pool2d(const ds::AvgPool2dOptions& options) {
  return [=](const Tensors& t) { return ds::avg_pool2d(t[0], options); };
}

Function resampling(const Grid& in, const Grid& out, ds::ResampleMode mode = ds::ResampleMode::Bilinear) {
  return [=](const Tensors& t) { return ds::resample(t[0], ds::ResampleOptions(in, out).mode(mode)); };
}

TEST(Pooling, WithoutGridOrPaddingEqualsLibTorchInEveryType) {
  for (const auto& [type, tolerance] :
       {std::pair{at::kDouble, 1e-14}, {at::kFloat, 1e-6}, {at::kBFloat16, 0x1p-8}, {at::kHalf, 0x1p-11}}) {
    for (const auto& sizes : {std::pair<int64_t, int64_t>{2, 2}, {3, 1}, {3, 2}, {2, 3}, {1, 1}, {5, 5}}) {
      const int64_t k = sizes.first;
      const int64_t s = sizes.second;
      expect_same_function(
          [&](const Tensors& t) { return ds::avg_pool1d(t[0], ds::AvgPool1dOptions(k).stride(s)); },
          [&](const Tensors& t) { return torch::avg_pool1d(t[0], k, s); }, {torch::randn({2, 17, 11}, type)},
          tolerance);
      expect_same_function(
          [&](const Tensors& t) { return ds::avg_pool1d(t[0], ds::AvgPool1dOptions(k).stride(s)); },
          [&](const Tensors& t) { return torch::avg_pool2d(t[0], {1, k}, {1, s}); },
          {torch::randn({2, 3, 4, 11}, type)}, tolerance);
      expect_same_function(
          pool2d(ds::AvgPool2dOptions({k, 2}).stride({s, 3}).grid(std::nullopt)),
          [&](const Tensors& t) { return torch::avg_pool2d(t[0], {k, 2}, {s, 3}); },
          {torch::randn({2, 5, 7, 12}, type)}, tolerance);
      expect_same_function(
          [&](const Tensors& t) {
            return ds::avg_pool3d(t[0], ds::AvgPool3dOptions({k, 2, 3}).stride(s).grid(std::nullopt));
          },
          [&](const Tensors& t) { return torch::avg_pool3d(t[0], {k, 2, 3}, s); },
          {torch::randn({2, 3, 5, 6, 9}, type)}, tolerance);
    }
  }
}

TEST(Pooling, WindowsWrapAtTheDateLineAndShrinkAtThePolesAndEndLevels) {
  const Grid grid = Grid::legendre_gauss(7, 10);
  const auto by_definition = [&](const Tensors& t) {
    const auto sums = [](const Tensor& field) {
      const Tensor wrapped = torch::cat({field.slice(4, -2), field, field.slice(4, 0, 2)}, 4);
      return torch::avg_pool3d(torch::constant_pad_nd(wrapped, {0, 0, 1, 1, 1, 1}), {2, 3, 4}, {1, 2, 3});
    };
    return sums(t[0] * column(grid.weights())) / sums(column(grid.weights()).expand_as(t[0]));
  };
  for (const ds::PoolGrid& weights : {ds::PoolGrid(grid), ds::PoolGrid("legendre-gauss")}) {
    ds::AvgPool3d pool(ds::AvgPool3dOptions({2, 3, 4}).stride({1, 2, 3}).padding({1, 1, 2}).grid(weights));
    const Tensor input = torch::randn({2, 3, 4, 7, 10}, at::kDouble);
    expect_same_function([&](const Tensors& t) { return pool(t[0]); }, by_definition, {input}, 1e-14);
    EXPECT_TRUE(pool(input).is_contiguous(at::MemoryFormat::ChannelsLast3d));
  }
}

TEST(Pooling, ConstantsStayConstantAndDerivativesMatchFiniteDifferences) {
  for (const auto& options :
       {ds::AvgPool2dOptions(2), ds::AvgPool2dOptions(3).stride(1).padding(1),
        ds::AvgPool2dOptions({4, 3}).stride({2, 5}).padding({3, 2}), ds::AvgPool2dOptions({7, 10})}) {
    const Tensor pooled = ds::avg_pool2d(torch::full({1, 2, 7, 10}, 3.5, at::kDouble), options);
    EXPECT_TRUE(near(pooled, torch::full_like(pooled, 3.5), 1e-15));
    expect_derivatives(pool2d(options), {torch::randn({2, 3, 7, 10}, at::kDouble)}, 3);
  }
  expect_derivatives(
      [](const Tensors& t) { return ds::avg_pool1d(t[0], ds::AvgPool1dOptions(3).stride(2).padding(1)); },
      {torch::randn({2, 3, 8}, at::kDouble)}, 2);
  expect_derivatives(
      [](const Tensors& t) { return ds::avg_pool3d(t[0], ds::AvgPool3dOptions(3).stride(2).padding(1)); },
      {torch::randn({2, 3, 4, 5, 8}, at::kDouble)}, 2);
}

TEST(Pooling, WindowsThatTileTheSphereConserveItsIntegral) {
  for (const Grid& grid : {Grid::equiangular(12, 20), Grid::legendre_gauss(12, 20)}) {
    ds::AvgPool2d pool(ds::AvgPool2dOptions({3, 4}).grid(grid.name()));
    const Tensor field = random_field(2, 3, grid);
    EXPECT_TRUE(near(integral(pool(field), pool->pooled_grid(grid)), integral(field, grid), 1e-13));
  }
}

TEST(Pooling, ASmoothFieldPooledAndResampledBackDoesNotMove) {
  const Grid grid = Grid::equiangular(120, 240);
  for (const auto& options : {ds::AvgPool2dOptions(2), ds::AvgPool2dOptions(4).stride(2).padding(1),
                              ds::AvgPool2dOptions(3).stride(2).padding(1)}) {
    ds::AvgPool2d pool(options);
    const Grid pooled = pool->pooled_grid(grid);
    // Smoothing errs in the second order of the spacing, 1e-3 here. A shift by half a cell would give 1e-2.
    EXPECT_TRUE(near(pool(smooth_field(grid)), smooth_field(pooled), 2e-3));
    EXPECT_TRUE(near(ds::Resample(pooled, grid)(pool(smooth_field(grid))), smooth_field(grid), 2e-3));
  }
  const Grid rings = ds::AvgPool1d(4)->pooled_grid(grid);
  EXPECT_EQ(rings.colatitudes(), grid.colatitudes());
  EXPECT_DOUBLE_EQ(rings.first_longitude(), 1.5 * 2 * pi / 240);
}

TEST(Pooling, BadArgumentsAreRefused) {
  const Tensor field = torch::zeros({1, 2, 5, 8});
  EXPECT_REFUSED(ds::AvgPool2d(6)(field), "kernel_size is 6", "rings", "only 5");
  EXPECT_REFUSED(ds::AvgPool1d(9)(field), "kernel_size is 9", "longitudes", "only 8");
  EXPECT_REFUSED(ds::AvgPool2d(ds::AvgPool2dOptions(2).stride(0)), "stride holds 0");
  EXPECT_REFUSED(ds::AvgPool2d(0), "kernel_size holds 0");
  EXPECT_REFUSED(ds::AvgPool2d(ds::AvgPool2dOptions(2).padding(2)), "padding holds 2");
  EXPECT_REFUSED(ds::AvgPool2d(ds::AvgPool2dOptions(2).grid("gauss")), "\"gauss\"");
  EXPECT_REFUSED(ds::AvgPool3d(2)(field), "(batch, channels, level, lat, lon)");
  EXPECT_REFUSED(ds::AvgPool2d(2)(field.to(at::kInt)), "Int");
  EXPECT_REFUSED(ds::AvgPool2d(ds::AvgPool2dOptions(2).grid(Grid::lobatto(6, 8)))(field), "5 rings",
                 "lobatto(6, 8)");
  EXPECT_REFUSED(ds::AvgPool2d(3)->pooled_grid(Grid::equiangular(5, 8)), "not evenly spaced");
  EXPECT_REFUSED(ds::AvgPool2d(2)->pooled_grid(Grid::lobatto(5, 8)), "other weights");
}

TEST(Resample, MatchesTheOracleToThreeOrders) {
  const Grid in = Grid::legendre_gauss(5, 9);
  const Grid out = Grid::equiangular(8, 12);
  expect_same_function(resampling(in, out), dense_interpolation(in, out),
                       {random_field(2, 3, in, at::kFloat)}, 1e-6);
  expect_derivatives(resampling(in, out), {random_field(2, 3, in)}, 3);
}

TEST(Resample, AnglesTakeTheShorterWayRound) {
  const Grid in = Grid::legendre_gauss(12, 20);
  const Grid out = Grid::equiangular(17, 30);
  const Function angles = resampling(in, out, ds::ResampleMode::BilinearSpherical);
  // A smooth field of directions, with a random number of whole turns added at every point.
  const Tensor smooth = smooth_field(in).expand({2, 19, 12, 20}) + 3;
  const Tensor cut = smooth + 2 * pi * torch::randint(-2, 3, smooth.sizes(), at::kDouble);
  const Tensor expected = resampling(in, out)({smooth});
  on_every_instruction_set([&] {
    for (const auto& [type, tolerance] :
         {std::pair{at::kDouble, 1e-4}, {at::kFloat, 1e-4}, {at::kHalf, 0x1p-7}}) {
      // Not exact: the poles take the circular mean.
      EXPECT_TRUE(near(angles({cut.to(type)}).cos(), expected.cos(), tolerance));
      EXPECT_TRUE(near(angles({cut.to(type)}).sin(), expected.sin(), tolerance));
    }
  });
  expect_derivatives(angles, {cut}, 3);
}

TEST(Resample, TakesAnyStackAndKeepsItsFormatIfAsked) {
  const Grid grid = Grid::equiangular(5, 6);
  const auto options =
      ds::ResampleOptions(grid, Grid::equiangular(3, 4)).memory_format(at::MemoryFormat::Preserve);
  const Tensor stack = torch::randn({2, 3, 4, 5, 6});
  EXPECT_TRUE(ds::resample(stack, options)[1].equal(ds::resample(stack[1], options)));
  EXPECT_TRUE(ds::resample(stack[0][0][0], options).equal(ds::resample(stack, options)[0][0][0]));
  EXPECT_EQ(ds::resample(torch::zeros({0, 5, 6}), options).sizes(), at::IntArrayRef({0, 3, 4}));
  for (const auto given : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast3d}) {
    EXPECT_TRUE(ds::resample(stack.contiguous(given), options).is_contiguous(given));
    EXPECT_TRUE(ds::avg_pool3d(stack.contiguous(given),
                               ds::AvgPool3dOptions(2).memory_format(at::MemoryFormat::Preserve))
                    .is_contiguous(given));
  }
}

TEST(Resample, TheSameGridGivesTheSameFieldAndKeepsANanInPlace) {
  const Grid grid = Grid::legendre_gauss(6, 9);
  const Tensor field = random_field(1, 2, grid);
  field[0][1][2][3] = NAN;
  EXPECT_TRUE(ds::Resample(grid, grid)(field).nan_to_num(7).equal(field.nan_to_num(7)));
}

TEST(Resample, ModulesBehaveLikeTorchsOwn) {
  const Grid grid = Grid::equiangular(8, 12);
  const ds::AvgPool2d pool(2);
  torch::nn::Sequential net(pool, ds::Resample(pool->pooled_grid(grid), grid));
  const Tensor input = random_field(2, 3, grid, at::kFloat);
  EXPECT_TRUE(std::dynamic_pointer_cast<torch::nn::SequentialImpl>(net->clone())
                  ->forward(input)
                  .equal(net->forward(input)));
  EXPECT_EQ(net->forward(input.slice(0, 0, 0)).sizes(), at::IntArrayRef({0, 3, 8, 12}));
  EXPECT_EQ(printed(pool),
            "discosphere::AvgPool2d(kernel_size=[2, 2], stride=[2, 2], padding=[0, 0], grid=equiangular)");
  EXPECT_REFUSED(ds::Resample(grid, grid)(input.mT()), "[2, 3, 12, 8]", "8, 12");
  EXPECT_REFUSED(ds::resample_mode_named("cubic"), "\"cubic\"", "bilinear-spherical");
}

}  // namespace
