// The C++ layers on flat grids, against the oracle. The GPU's test programs run these on its kernels.
#include "dense.h"
#include "support.h"

namespace {

using namespace support;

Grid nested_grid() { return Grid::healpix(2, ds::HealpixOrder::Nested); }
Grid south_first_grid() { return Grid::from_latlon({-70, -35, 0, 35, 70}, {-180, -120, -60, 0, 60, 120}); }

void expect_flat_convolution(const oracle::Filter& filter, int64_t in, int64_t out, int64_t groups,
                             size_t types, ds::Algorithm algorithm = ds::Algorithm::Auto) {
  const auto options = conv_options_for(filter, in, out, groups).algorithm(algorithm);
  const Tensor psi = dense_table(filter);
  const Function dense = dense_convolution(psi, groups, filter.out);
  const auto layer = [&](const Tensors& t) {
    return (filter.transposed ? ds::disco_conv_transpose : ds::disco_conv)(t[0], t[1], t[2], options);
  };
  for (const auto& [type, tolerance] : std::span(kDenseTolerances).first(types)) {
    SCOPED_TRACE(c10::str(filter.in, " -> ", filter.out, ", ", in, " -> ", out, " in ", groups, ", ", type));
    expect_same_function(layer, dense,
                         {random_field(2, in, filter.in, type),
                          torch::randn({out, in / groups, psi.size(0)}, type), torch::randn({out}, type)},
                         tolerance);
  }
}

TEST(Flat, ConvolutionInBothDirectionsAtEveryWidthAndType) {
  for (const auto& [in, out] :
       {std::pair{Grid::healpix(3), Grid::octahedral(1)}, {nested_grid(), oracle::scattered({5, 13})}}) {
    for (const auto& [from, to, groups] : {std::array{3, 5, 1}, {16, 24, 1}, {12, 12, 12}, {34, 38, 2}})
      expect_flat_convolution({in, out, "zernike", {3}, 0.8}, from, to, groups, 4);
  }
  expect_flat_convolution({oracle::scattered({90}), nested_grid(), "morlet", {3, 4}, 0.3, "nodal"}, 4, 3, 1,
                          2);
  // Not hats under "modal": one that covers a single point is, less its mean, a rounding error over 1e-9.
  expect_flat_convolution(
      {south_first_grid(), nested_grid(), "piecewise linear", {3, 4}, 0.9, "support", "legacy", true}, 4, 3,
      1, 2);
  expect_flat_convolution({south_first_grid(), nested_grid(), "zernike", {2}, 1.3, "modal", "legacy", true},
                          4, 3, 1, 2);
}

TEST(Flat, RegularGridsMayRunInOppositeDirections) {
  for (const auto algorithm : {ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
    expect_flat_convolution({south_first_grid(), Grid::equiangular(7, 12), "zernike", {2}, 0.8}, 4, 3, 1, 2,
                            algorithm);
    expect_flat_convolution({Grid::equiangular(7, 12), south_first_grid(), "zernike", {2}, 0.8}, 4, 4, 4, 2,
                            algorithm);
  }
}

// Without a cutoff it is global.
void expect_flat_attention(const Grid& in, const Grid& out, std::optional<double> cutoff, int64_t width,
                           size_t types) {
  constexpr int64_t kHeads = 2;
  const Function dense = dense_attention(dense_measure(in, out, cutoff), kHeads, out);
  auto options = ds::AttentionFuncOptions(in, out).num_heads(kHeads).cutoff(cutoff);
  const auto layer = [&](const Tensors& t) {
    return (cutoff ? ds::neighborhood_attention : ds::attention)(t[0], t[1], t[2], options);
  };
  const auto fields = [&](at::ScalarType type) {
    return Tensors{random_field(2, kHeads * width, out, type), random_field(2, kHeads * width, in, type),
                   random_field(2, kHeads * 5, in, type)};
  };
  SCOPED_TRACE(c10::str(in, " -> ", out, cutoff ? ", local" : ", global"));
  expect_same_attention(layer, dense, fields, width, types);
}

TEST(Flat, AttentionWithItsGradientsAndTangent) {
  for (const std::optional<double> cutoff : {std::optional(0.45), std::optional<double>()}) {
    expect_flat_attention(oracle::scattered({6, 9}), nested_grid(), cutoff, 12, 4);  // some disks are empty
    expect_flat_attention(nested_grid(), oracle::scattered({53}), cutoff, 3, 2);
  }
  expect_flat_attention(Grid::healpix(3), Grid::octahedral(1), 0.7, 40, 2);
  expect_flat_attention(south_first_grid(), nested_grid(), std::nullopt, 4, 2);
  expect_flat_attention(south_first_grid(), Grid::equiangular(4, 6), 0.8, 4, 2);
}

TEST(Flat, HeadsTooWideForOneKernelShape) {
  for (const int64_t width : {260, 1030})
    expect_flat_attention(oracle::scattered({14}), Grid::healpix(1), 0.5, width, 1);
}

TEST(Flat, ABadValueStaysInItsDisksAndAPointWithoutAreaIsNeverRead) {
  const Grid grid = oracle::scattered({80});
  const Tensor reads = dense_measure(grid, grid, 0.6) > 0;
  ASSERT_FALSE(reads.select(1, 3).any().item<bool>());
  const Tensor query = random_field(1, 8, grid, at::kFloat);
  const Tensor clean = random_field(1, 8, grid, at::kFloat);
  Tensor hidden = clean.clone();
  hidden.select(2, 3).fill_(NAN);
  Tensor spoiled = hidden.clone();
  spoiled[0][2][5] = NAN;

  const Tensor weight = torch::randn({8, 8, 4});
  const auto filter = ds::DiscoConvOptions(8, 8, grid, grid).basis(ds::FilterBasis::morlet(2, 2)).cutoff(0.6);
  const Function convolution = [&](const Tensors& t) { return ds::disco_conv(t[0], t[1], {}, filter); };
  const Function attention = [&](const Tensors& t) {
    return ds::neighborhood_attention(query, t[0], t[0], ds::AttentionFuncOptions(grid, grid).cutoff(0.6)) *
           t[1].sum();
  };
  for (const Function& layer : {convolution, attention}) {
    const Tensors expected = with_gradients(layer, {clean, weight}, query);
    const Tensors found = with_gradients(layer, {hidden, weight}, query);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 4e-6));
    expect_spoiled_only_at(reads.select(1, 5).unsqueeze(0), layer({spoiled, weight}).unsqueeze(2),
                           expected[0].unsqueeze(2), 4e-6);
  }
}

TEST(Flat, GlobalAttentionIgnoresAFillValueAtAPointWithoutArea) {
  const Grid grid = oracle::scattered({80});
  ASSERT_EQ(grid.areas()[3], 0);
  const Tensor query = random_field(1, 8, nested_grid(), at::kFloat);
  const Tensor clean = random_field(1, 8, grid, at::kFloat);
  const Function attention = [&](const Tensors& t) {
    return ds::attention(query, t[0], t[0], ds::AttentionFuncOptions(grid, nested_grid()));
  };
  const Tensors expected = with_gradients(attention, {clean}, query);
  for (const double fill : {-32767.0, 1e20, double{NAN}}) {
    const Tensor filled = clean.clone();
    filled.select(2, 3).fill_(fill);
    const Tensors found = with_gradients(attention, {filled}, query);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(near(found[i], expected[i], 4e-6)) << fill;
  }
}

TEST(Flat, ResamplingAndPoolingHaveTheirAdjoints) {
  const Grid gaussian = Grid::legendre_gauss(4, 34);
  const Grid stations = oracle::scattered({90});
  expect_same_function([&](const Tensors& t) { return ds::resample(t[0], {gaussian, stations}); },
                       dense_interpolation(gaussian, stations), {random_field(2, 5, gaussian)}, 1e-12);

  const Grid fine = Grid::healpix(4, ds::HealpixOrder::Nested);
  ds::AvgPool2d pool(ds::AvgPool2dOptions(2).grid(fine));
  EXPECT_EQ(pool->pooled_grid(fine), nested_grid());
  expect_same_function([&](const Tensors& t) { return pool(t[0]); },
                       [](const Tensors& t) { return t[0].unflatten(2, {-1, 4}).mean(3); },
                       {random_field(2, 5, fine)}, 1e-12);
}

TEST(Flat, ModulesTakeAndReturnPointsLast) {
  const Grid grid = nested_grid();
  ds::DiscoConv conv(ds::DiscoConvOptions(3, 4, grid, grid));
  ds::NeighborhoodAttention attention(ds::AttentionOptions(4, grid, grid));
  EXPECT_EQ(conv->cutoff(), grid.node_spacing());
  const Tensor input = torch::randn({2, 48, 3});
  EXPECT_TRUE(attention(conv(input.mT())).mT().is_contiguous());
  EXPECT_REFUSED(conv(input), "input has shape [2, 48, 3]", "(batch, channels, 48) on healpix(2, nested)",
                 "mT");
  EXPECT_REFUSED(attention(input.mT(), input), "key");
}

}  // namespace
