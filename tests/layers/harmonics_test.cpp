#include "../support/harmonic_oracle.h"
#include "../support/oracle.h"
#include "support.h"

#include <torch/nn/modules/container/sequential.h>
#include <torch/serialize.h>

namespace {

using namespace support;

constexpr ds::Convention kAnyTruncation = ds::Convention::TorchHarmonics_0_8_0;

// Coefficients go in and out as pairs of real numbers, which the shared checks take.
Function harmonic_layer(const oracle::Harmonics& transform, at::MemoryFormat format) {
  const auto options = ds::SHTOptions(transform.grid)
                           .lmax(transform.lmax)
                           .mmax(transform.mmax)
                           .convention(kAnyTruncation)
                           .memory_format(format);
  return [=](const Tensors& t) {
    if (!transform.inverse)
      return at::view_as_real((transform.vector ? ds::real_vector_sht : ds::real_sht)(t[0], options));
    return (transform.vector ? ds::inverse_real_vector_sht : ds::inverse_real_sht)(at::view_as_complex(t[0]),
                                                                                   options);
  };
}

std::vector<int64_t> harmonic_shape(const oracle::Harmonics& transform, bool of_coefficients, int64_t batch,
                                    int64_t channels) {
  std::vector<int64_t> shape = transform.grid.shape();
  if (of_coefficients) shape = {transform.lmax, transform.mmax, 2};
  if (transform.vector) shape.insert(shape.begin(), 2);
  shape.insert(shape.begin(), {batch, channels});
  return shape;
}

Function dense_harmonics(const oracle::Harmonics& transform) {
  auto numbers = oracle::harmonic_matrix(transform);
  const int64_t points = transform.components() * transform.grid.npoints();
  const Tensor matrix = at::from_blob(numbers.data(), {std::ssize(numbers) / points, points, 2}, at::kDouble)
                            .transpose(1, 2)
                            .reshape({-1, points})
                            .clone();
  return [=](const Tensors& t) {
    return t[0]
        .flatten(2)
        .matmul(transform.inverse ? matrix : matrix.t())
        .view(harmonic_shape(transform, !transform.inverse, t[0].size(0), t[0].size(1)));
  };
}

void check_harmonics(const oracle::Harmonics& transform, int64_t batch, int64_t channels, at::ScalarType type,
                     bool channels_last, at::MemoryFormat format) {
  SCOPED_TRACE(c10::str(transform.grid, ", inverse ", transform.inverse, ", vector ", transform.vector, ", ",
                        channels, " channels, ", type, ", channels last ", channels_last, " -> ", format));
  Tensor input = torch::randn(harmonic_shape(transform, transform.inverse, batch, channels), type);
  const int64_t last = transform.inverse ? -2 : -1;
  if (channels_last) input = input.movedim(1, last).contiguous().movedim(last, 1);
  expect_same_function(harmonic_layer(transform, format), dense_harmonics(transform), {input},
                       type == at::kDouble ? 1e-12 : 2e-6);
}

TEST(Harmonics, MatchTheDenseSumsOnEveryKindOfGrid) {
  for (const Grid& grid : oracle::grids_without_poles()) {
    for (const int kind : {0, 1, 2, 3}) {
      check_harmonics({grid, 7, 7, kind % 2 == 1, kind > 1}, 1, 2, at::kDouble, kind < 2,
                      at::MemoryFormat::Preserve);
    }
  }
}

TEST(Harmonics, ChannelsInEitherLayout) {
  for (const int64_t channels : {1, 3, 35}) {
    for (const int kind : {0, 1, 2, 3}) {
      check_harmonics({Grid::equiangular(4, 7), 3, 4, kind % 2 == 1}, 2, channels, at::kFloat, kind < 2,
                      kind < 2 ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast);
    }
  }
}

// A GPU takes these in several blocks of orders, and several squares of points.
TEST(Harmonics, ManyOrdersAndTruncationsOfAnyShape) {
  for (const auto& [lmax, mmax] : {std::pair{37, 36}, {1, 1}, {20, 3}, {3, 40}}) {
    for (const bool inverse : {false, true})
      check_harmonics({Grid::lobatto(5, 70), lmax, mmax, inverse}, 1, 2, at::kDouble, true,
                      at::MemoryFormat::Preserve);
  }
}

TEST(Harmonics, SixteenBitFieldsAreSummedInFloat32AtAnyLength) {
  const ds::SHTOptions options(Grid::legendre_gauss(5, 11));
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    const Tensor field = (random_field(2, 9, options.grid()) + 280).to(type).requires_grad_();
    const Tensor coefficients = at::view_as_real(ds::real_sht(field, options));
    EXPECT_EQ(coefficients.scalar_type(), at::kFloat);
    EXPECT_TRUE(near(coefficients, at::view_as_real(ds::real_sht(field.to(at::kDouble), options)), 2e-6));
    EXPECT_EQ(torch::autograd::grad({coefficients.sum()}, {field})[0].scalar_type(), type);
  }
}

TEST(Harmonics, NeverReadOrdersPastTheDegree) {
  ds::InverseRealSHT layer(Grid::legendre_gauss(5, 10));
  const Tensor coefficients = torch::randn({1, 3, 5, 5}, at::kComplexFloat);
  const Tensor unused = torch::ones({5, 5}, at::kBool).triu(1);
  EXPECT_TRUE(layer(coefficients.masked_fill(unused, NAN)).equal(layer(coefficients)));
}

TEST(Harmonics, ModulesPrintCloneAndGiveTheirTruncation) {
  const ds::RealVectorSHT layer(ds::SHTOptions(Grid::equiangular(9, 16)).norm(ds::HarmonicNorm::Schmidt));
  EXPECT_EQ(printed(*layer->clone()),
            "discosphere::RealVectorSHT(equiangular(9, 16), lmax=5, mmax=5, norm=schmidt, csphase=true, "
            "convention=torch-harmonics-0.9.3)");
  const ds::RealSHT old(ds::SHTOptions(Grid::equiangular(9, 20)).convention(kAnyTruncation));
  EXPECT_EQ(old->lmax(), 9);
  EXPECT_EQ(old->mmax(), 11);
}

TEST(Harmonics, RefuseWhatTheyCannotTransform) {
  const Grid grid = Grid::legendre_gauss(4, 8);
  EXPECT_REFUSED(ds::RealSHT(oracle::scattered({20})), "grid is points(20)", "HEALPix");
  EXPECT_REFUSED(ds::RealSHT(ds::SHTOptions(grid).lmax(-1)), "lmax is -1");
  EXPECT_REFUSED(ds::RealSHT(ds::SHTOptions(Grid::healpix(2)).lmax(9)), "lmax is 9", "at most 8");
  EXPECT_REFUSED(ds::real_sht(Tensor(), grid), "input is undefined");
  EXPECT_REFUSED(ds::real_sht(torch::ones({4, 8}, at::kComplexFloat), grid), "expected a real field");
  EXPECT_REFUSED(ds::inverse_real_sht(torch::ones({4, 5}, at::kComplexFloat), grid), "[4, 5]", "(..., 4, 4)");
  EXPECT_REFUSED(ds::real_vector_sht(torch::ones({3, 4, 8}), grid), "(..., 2, 4, 8)");
}

TEST(Harmonics, QuadratureIsTheSumOverAreas) {
  for (const Grid& grid : {Grid::lobatto(5, 7), Grid::healpix(2), oracle::scattered({4, 5})}) {
    const Tensor areas = torch::tensor(grid.areas(), at::kDouble);
    ds::Quadrature layer(ds::QuadratureOptions(grid).normalize(true));
    expect_same_function(
        [&](const Tensors& t) { return layer(t[0]); },
        [&](const Tensors& t) { return t[0].flatten(2).matmul(areas) / (4 * std::numbers::pi); },
        {random_field(2, 3, grid, at::kFloat)}, 2e-6);
  }
}

ds::SpectralConvOptions global_options() {
  return ds::SpectralConvOptions(4, 6, Grid::legendre_gauss(10, 20), Grid::healpix(5)).groups(2).bias(true);
}

Tensor convolved_globally(const Tensors& t) {
  return ds::spectral_conv(t[0], at::view_as_complex(t[1]), at::view_as_complex(t[2]), global_options());
}

Tensors global_inputs() {
  return {random_field(2, 4, global_options().in_grid()), torch::randn({2, 2, 3, 10, 2}, at::kDouble),
          torch::randn({1, 4, 10, 10, 2}, at::kDouble)};
}

TEST(Harmonics, ConvolutionMatchesTheDenseSums) {
  const ds::SpectralConvOptions options = global_options();
  const Function there = dense_harmonics({options.in_grid(), 10, 10});
  const Function back = dense_harmonics({options.out_grid(), 10, 10, /*inverse=*/true});
  const Tensor areas = torch::tensor(options.in_grid().areas(), at::kDouble);
  const auto dense = [&](const Tensors& t) {
    const Tensor biased = there({t[0]}) + t[0].flatten(2).matmul(areas).view({2, 4, 1, 1, 1}) * t[2];
    const Tensor mixed = torch::einsum(
        "bgilm,giol->bgolm", {at::view_as_complex(biased).unflatten(1, {2, 2}), at::view_as_complex(t[1])});
    return back({at::view_as_real(mixed.flatten(1, 2))});
  };
  expect_same_function(convolved_globally, dense, global_inputs(), 1e-12);
}

TEST(CpuHarmonics, ConvolutionHasDerivativesOfAnyOrder) {
  expect_derivatives(convolved_globally, global_inputs(), 3);
}

TEST(CpuHarmonics, ConvolutionKeepsComplexParametersThroughCastsClonesAndArchives) {
  ds::SpectralConv layer(global_options());
  torch::nn::Sequential model(layer);
  const Tensor input = random_field(1, 4, global_options().in_grid());
  const Tensor expected = layer(input);
  model->to(at::kDouble);
  EXPECT_EQ(layer->weight.scalar_type(), at::kComplexFloat);
  EXPECT_TRUE(near(model->clone()->as<torch::nn::Sequential>()->forward(input), expected, 1e-14));

  std::stringstream archive;
  torch::save(layer, archive);
  ds::SpectralConv loaded(global_options());
  torch::load(loaded, archive);
  EXPECT_TRUE(near(loaded(input), expected, 1e-14));
  ds::SpectralConv other(global_options().out_grid(Grid::healpix(5, ds::HealpixOrder::Xy)));
  archive.seekg(0);
  EXPECT_REFUSED(torch::load(other, archive), "grid's order is \"ring\" in the file");
}

}  // namespace
