// Masks, filling and winds in C++, against the oracle. The GPU's test programs run these on its kernels.
#include "dense.h"
#include "support.h"

#include <torch/nn/modules/container/sequential.h>

namespace {

using namespace support;

// Of three samples: the first has scattered holes, the second also lacks a half, and the third has nothing.
Tensor random_mask(int64_t channels, const Grid& grid) {
  const Tensor mask = torch::rand({3, channels, grid.npoints()}) < 0.7;
  mask[1].narrow(1, 0, grid.npoints() / 2).zero_();
  mask[2].zero_();
  return mask.unflatten(2, grid.shape());
}

Tensor holed_field(int64_t channels, const Grid& grid, const Tensor& mask, at::ScalarType type) {
  return random_field(3, channels, grid, type).masked_fill(~mask, NAN);
}

Tensor dense_mean(const Tensor& matrix, const Tensor& field, const Tensor& mask, const Grid& out) {
  return safe_ratio(field.where(mask, 0).flatten(2).matmul(matrix.t()),
                    mask.to(at::kDouble).flatten(2).matmul(matrix.t()))
      .unflatten(2, out.shape());
}

TEST(Masks, ConvolutionCountsHiddenValuesAsZero) {
  for (const Grid& in : {Grid::equiangular(7, 12), Grid::healpix(2)}) {
    for (const bool transposed : {false, true}) {
      // Not "nodal": a pole lies due north of every centre, so an odd function there is rounding over 1e-9.
      const oracle::Filter filter{in,  Grid::lobatto(5, 6), "zernike", {2},
                                  0.8, "support",           "legacy",  transposed};
      const auto options = conv_options_for(filter, 4, 3, 1);
      const Tensor psi = dense_table(filter);
      const Tensor mask = random_mask(transposed ? 1 : 4, in);
      const auto layer = transposed ? ds::masked_disco_conv_transpose : ds::masked_disco_conv;
      const auto dense = [&](const Tensors& t) {
        return torch::einsum("ock,kqi,bci->boq", {t[1], psi, t[0].where(mask, 0).flatten(2)})
            .unflatten(2, filter.out.shape());
      };
      for (const auto& [type, tolerance] : kDenseTolerances) {
        expect_same_function([&](const Tensors& t) { return layer(t[0], mask, t[1], {}, options); }, dense,
                             {holed_field(4, in, mask, type), torch::randn({3, 4, 3}, type)}, tolerance);
      }
    }
  }
}

// Without a cutoff it is global.
void expect_masked_attention(const Grid& in, const Grid& out, std::optional<double> cutoff, int64_t width,
                             size_t types) {
  constexpr int64_t kHeads = 2;
  const Tensor mask = random_mask(1, in);
  const Tensor measure = dense_measure(in, out, cutoff) * mask.flatten(2).unsqueeze(2);
  const auto dense = [&](const Tensors& t) {
    return dense_attention(measure, kHeads, out)({t[0], t[1].where(mask, 0), t[2].where(mask, 0)});
  };
  const auto options = ds::AttentionFuncOptions(in, out).num_heads(kHeads).cutoff(cutoff);
  const auto layer = [&](const Tensors& t) {
    return (cutoff ? ds::masked_neighborhood_attention : ds::masked_attention)(t[0], t[1], t[2], mask,
                                                                               options);
  };
  const auto fields = [&](at::ScalarType type) {
    return Tensors{random_field(3, kHeads * width, out, type), holed_field(kHeads * width, in, mask, type),
                   holed_field(kHeads * 5, in, mask, type)};
  };
  SCOPED_TRACE(c10::str(in, " -> ", out, cutoff ? ", local" : ", global"));
  expect_same_attention(layer, dense, fields, width, types);
}

TEST(Masks, AttentionLeavesHiddenKeysOut) {
  for (const std::optional<double> cutoff : {std::optional(0.7), std::optional<double>()}) {
    expect_masked_attention(Grid::equiangular(7, 10), Grid::legendre_gauss(4, 5), cutoff, 8, 4);
    expect_masked_attention(oracle::scattered({45}), Grid::healpix(1), cutoff, 3, 2);
  }
  // Polar runs so long that threads share a query, and that its keys take several chunks.
  expect_masked_attention(Grid::equiangular(4, 72), Grid::equiangular(3, 72), 0.9, 4, 3);
  expect_masked_attention(Grid::equiangular(4, 4), Grid::equiangular(4, 4), 0.5, 1030, 1);
}

TEST(Masks, ResamplingAndPoolingAverageTheValidPoints) {
  const Grid in = Grid::legendre_gauss(6, 8);
  const Grid out = Grid::equiangular(9, 10);
  const Tensor matrix = dense_matrix(in, out, oracle::interpolation(in, out))[0];
  const Tensor mask = random_mask(2, in);
  const auto pooled = [](const Tensor& field) { return field.unflatten(3, {-1, 2}).sum(4); };
  for (const auto& [type, tolerance] : kDenseTolerances) {
    const Tensor field = holed_field(2, in, mask, type);
    expect_same_function([&](const Tensors& t) { return ds::masked_resample(t[0], mask, {in, out}); },
                         [&](const Tensors& t) { return dense_mean(matrix, t[0], mask, out); }, {field},
                         tolerance);
    expect_same_function(
        [&](const Tensors& t) { return ds::masked_avg_pool1d(t[0], mask, {2}); },
        [&](const Tensors& t) { return safe_ratio(pooled(t[0].where(mask, 0)), pooled(mask)); }, {field},
        tolerance);
  }
}

TEST(Masks, FillingKeepsValidPointsAndAveragesTheirDisks) {
  for (const Grid& grid : {Grid::equiangular(7, 12), oracle::scattered({60})}) {
    const Tensor measure = dense_measure(grid, grid, 0.6);
    const Tensor mask = random_mask(3, grid);
    ds::Fill fill(grid, 0.6);
    for (const auto& [type, tolerance] : kDenseTolerances) {
      expect_same_function(
          [&](const Tensors& t) { return fill(t[0], mask); },
          [&](const Tensors& t) { return t[0].where(mask, dense_mean(measure, t[0], mask, grid)); },
          {holed_field(3, grid, mask, type)}, tolerance);
    }
    const Tensor field = holed_field(3, grid, mask, at::kFloat);
    EXPECT_TRUE(ds::fill(field, mask, {grid, 0.6}).equal(fill(field, mask)));
  }
}

TEST(Masks, ModulesTakeOneAndStillRunInASequence) {
  const Grid grid = Grid::equiangular(6, 8);
  ds::DiscoConv conv(ds::DiscoConvOptions(2, 2, grid, grid));
  ds::NeighborhoodAttention local(ds::AttentionOptions(2, grid, grid));
  ds::Attention global(ds::AttentionOptions(2, grid, grid));
  ds::Resample resample(grid, Grid::lobatto(4, 8));
  ds::AvgPool2d pool(2);
  const Tensor mask = random_mask(1, grid);
  const Tensor field = holed_field(2, grid, mask, at::kFloat);
  const Tensor zeroed = field.nan_to_num();
  EXPECT_TRUE(conv(field, mask).equal(conv(zeroed)));
  EXPECT_TRUE(near(local(field, Tensor(), Tensor(), mask), local(zeroed, field, field, mask), 1e-6));
  EXPECT_TRUE(near(global(field, Tensor(), Tensor(), mask), global(zeroed, field, field, mask), 1e-6));
  EXPECT_TRUE(resample(field, mask).equal(ds::masked_resample(zeroed, mask, resample->options)));
  EXPECT_TRUE(pool(field, mask).equal(ds::masked_avg_pool2d(zeroed, mask, pool->options)));
  EXPECT_TRUE(torch::nn::Sequential(conv, local, global, resample, pool)
                  ->forward(zeroed)
                  .equal(pool(resample(global(local(conv(zeroed)))))));

  EXPECT_REFUSED(conv(field, field), "mask has type Float", "bool");
  EXPECT_REFUSED(local(field, Tensor(), Tensor(), random_mask(2, grid)), "2 channels");
  EXPECT_REFUSED(ds::fill(field, {}, {grid, 0.5}), "mask is undefined");
}

TEST(Masks, ConservativeResamplingKeepsTheIntegral) {
  const auto integral = [](const Tensor& field, const Grid& grid) {
    return field.flatten(2).matmul(torch::tensor(grid.areas(), at::kDouble));
  };
  const Grid in = Grid::equiangular(9, 14);
  const Tensor field = random_field(2, 3, in).abs();
  for (const Grid& out : {Grid::legendre_gauss(4, 6), Grid::healpix(3)}) {
    const auto options = ds::ResampleOptions(in, out).mode(ds::ResampleMode::Conservative);
    EXPECT_TRUE(near(integral(ds::resample(field, options), out), integral(field, in), 1e-14));
    expect_derivatives([&](const Tensors& t) { return ds::resample(t[0], options); }, {field}, 1);
  }
}

// A rotation about the x axis has the velocity (0, −z, y).
TEST(Masks, WindsOfASolidRotationAreItsVelocity) {
  const Grid grid = oracle::scattered({30});
  const std::vector<std::array<double, 2>> coords = grid.coords();
  const Tensor theta = torch::empty({30}, at::kDouble);
  const Tensor east = torch::empty_like(theta);
  for (int64_t n = 0; n < 30; ++n) {
    theta[n] = coords[n][0];
    east[n] = coords[n][1];
  }
  const Tensor u = -theta.cos() * east.cos();
  const Tensor v = east.sin();
  const auto [x, y, z] = ds::to_cartesian(u, v, grid);
  EXPECT_TRUE(near(at::stack({x, y, z}), at::stack({0 * u, -theta.cos(), theta.sin() * east.sin()}), 1e-15));
  const auto [eastward, northward] = ds::from_cartesian(x, y, z, grid);
  EXPECT_TRUE(near(at::stack({eastward, northward}), at::stack({u, v}), 1e-15));
}

}  // namespace
