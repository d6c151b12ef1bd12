#include "support.h"

#include <discosphere/resample/cpu/kernels.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>

namespace {

using namespace support;

void check(const Grid& in, const Grid& out, int64_t channels, Element element) {
  SCOPED_TRACE(testing::Message() << in << " -> " << out << ", " << channels << " channels, element "
                                  << int(element));
  const auto maps = ds::detail::interpolation_plan({in, out, ds::ResampleMode::Bilinear});
  const std::vector<double> matrix = oracle::interpolation(in, out);
  std::mt19937 random(11);
  const Buffer x(element, 2, in, channels);
  const Buffer g(element, 2, out, channels);
  const std::vector<double> xs = x.randomize(random);
  const std::vector<double> gs = g.randomize(random);
  std::vector<double> ys(gs.size());
  std::vector<double> dxs(xs.size());
  for (int64_t to = 0; to < 2 * out.npoints(); ++to) {
    for (int64_t i = 0; i < in.npoints(); ++i) {
      const double weight = matrix[to % out.npoints() * in.npoints() + i];
      const int64_t from = to / out.npoints() * in.npoints() + i;
      for (int64_t c = 0; c < channels; ++c) {
        ys[to * channels + c] += weight * xs[from * channels + c];
        dxs[from * channels + c] += weight * gs[to * channels + c];
      }
    }
  }
  on_every_instruction_set([&] {
    const Buffer y(element, 2, out, channels);
    const Buffer dx(element, 2, in, channels);
    apply_map(maps->map(false), false, x.view(), y.field(), threads(3));
    apply_map(maps->map(true), false, g.view(), dx.field(), threads(3));
    EXPECT_TRUE(near(y.values(), ys, tolerance_of(element)));
    EXPECT_TRUE(near(dx.values(), dxs, tolerance_of(element)));
  });
}

TEST(ResampleKernel, ChannelCountsAroundTheVectorWidthsInEveryType) {
  for (const Element element : kElements) {
    for (const int64_t channels : {1, 2, 3, 7, 8, 9, 15, 16, 17, 45}) {
      check(Grid::legendre_gauss(4, 7), Grid::equiangular(7, 10), channels, element);
    }
  }
}

TEST(ResampleKernel, AnyTwoGrids) {
  const std::vector<Grid> grids{Grid::equiangular(9, 16),   Grid::equiangular(3, 4),
                                Grid::legendre_gauss(1, 1), Grid::equidistant(5, 7),
                                Grid::legendre_gauss(6, 9), Grid::from_rings({0, 0.4, 2}, {}, 5, -2.3)};
  for (const Grid& in : grids) {
    for (const Grid& out : grids) check(in, out, 3, Element::Float64);
  }
}

TEST(PoolSpec, RefusesOneWithoutItsKernelSize) {
  EXPECT_REFUSED(
      ds::detail::pool_plan(R"({"grid":null,"kind":"pool","padding":[0],"stride":[1],"version":1})"),
      "kernel_size", "not found");
}

}  // namespace
