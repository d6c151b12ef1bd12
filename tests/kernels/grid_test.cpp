#include "support.h"

#include <discosphere/basis/quadrature.h>

#include <numbers>
#include <numeric>

namespace {

using namespace support;
using std::numbers::pi;

// Nodes and weights together are fixed by the degree up to which they integrate exactly.
void expect_exact_up_to(const Grid& grid, int64_t degree) {
  for (int64_t n = 0; n <= degree; n += degree > 100 ? degree / 7 : 1) {
    double sum = 0;
    for (int64_t i = 0; i < grid.nlat(); ++i)
      sum += grid.weights()[i] * std::cos(double(n) * grid.colatitudes()[i]);
    EXPECT_NEAR(sum, n % 2 == 1 ? 0 : 2 / (1 - double(n * n)), 1e-12) << grid << ", Chebyshev degree " << n;
  }
}

TEST(Grid, QuadraturesIntegratePolynomials) {
  for (const int64_t n : {2, 3, 4, 9, 32, 721}) {
    expect_exact_up_to(Grid::equiangular(n, 4), n - 1);
    expect_exact_up_to(Grid::legendre_gauss(n, 4), 2 * n - 1);
    expect_exact_up_to(Grid::lobatto(n, 4), 2 * n - 3);
    expect_exact_up_to(Grid::equiangular_trapezoidal(n, 4), 1);
  }
}

TEST(Grid, RingsRunFromNorthToSouth) {
  EXPECT_TRUE(near(Grid::equiangular(5, 8).colatitudes(), {{0, pi / 4, pi / 2, 3 * pi / 4, pi}}, 1e-15));
  EXPECT_EQ(Grid::equiangular(180, 8).colatitudes().back(), pi);
  EXPECT_TRUE(
      near(Grid::equiangular_trapezoidal(5, 8).colatitudes(), {{0, pi / 3, pi / 2, 2 * pi / 3, pi}}, 1e-15));
  const Grid old = Grid::equidistant(4, 8);
  EXPECT_TRUE(near(old.colatitudes(), {{pi / 3, pi / 2, 2 * pi / 3, pi}}, 1e-15));
  EXPECT_EQ(old.weights(), (std::vector{0.25, 0.5, 0.5, 0.25}));
}

TEST(Grid, UserRingsGetWeightsThatSumToTwo) {
  EXPECT_EQ(Grid::from_rings({1, 2}, {1, 3}, 4).weights(), (std::vector{0.5, 1.5}));
  EXPECT_TRUE(near(Grid::from_rings({pi / 6, pi / 2, 5 * pi / 6}, {}, 4).weights(), {{0.5, 1, 0.5}}, 1e-15));
  const Grid gauss = Grid::legendre_gauss(6, 12);
  EXPECT_EQ(Grid::from_rings(gauss.colatitudes(), gauss.weights(), 12), gauss);
  EXPECT_NE(Grid::from_rings(gauss.colatitudes(), gauss.weights(), 12, 0.1), gauss);
}

TEST(Grid, BadArgumentsAreRefused) {
  EXPECT_REFUSED(Grid::named("gauss", 4, 8), "\"gauss\"", "legendre-gauss");
  EXPECT_REFUSED(Grid::equiangular(1, 8), "nlat is 1");
  EXPECT_REFUSED(Grid::equiangular(int64_t{1} << 40, 8), "nlat");
  EXPECT_REFUSED(Grid::equiangular(4, 0), "nlon is 0");
  EXPECT_REFUSED(Grid::from_rings({2, 1}, {}, 4), "north first");
  EXPECT_REFUSED(Grid::from_rings({10, 80}, {}, 4), "colatitudes[0] is 10", "radians");
  EXPECT_REFUSED(Grid::from_rings({1, NAN}, {}, 4), "colatitudes[1]");
  EXPECT_REFUSED(Grid::from_rings({1, 2}, {1}, 4), "1 weights for 2");
  EXPECT_REFUSED(Grid::from_rings({1, 2}, {1, 0}, 4), "weights[1] is 0");
  EXPECT_REFUSED(Grid::from_rings({1, 2}, {}, 4, NAN), "first_longitude");
}

TEST(Grid, RoughColatitudesAreAsCloseAsStatedUntilTheRingsAreComputed) {
  for (const char* name : {"equiangular", "legendre-gauss", "lobatto"}) {
    const Grid grid = Grid::named(name, 1031, 3);
    const std::vector<double> rough = ds::detail::rough_colatitudes(grid);
    ASSERT_EQ(std::ssize(rough), grid.nlat());
    for (size_t i = 0; i < rough.size(); ++i)
      EXPECT_NEAR(rough[i], grid.colatitudes()[i], ds::detail::kRoughError * pi / 1031) << name << ' ' << i;
    EXPECT_TRUE(ds::detail::rough_colatitudes(grid).empty());
  }
}

TEST(Grid, ATableAtTheLimitIsBuiltAndOnePastItIsRefusedBeforeTheRingsAreComputed) {
  const auto footprint = [](const Grid& grid, int64_t max_taps) {
    return ds::detail::Footprint(grid, grid, 0.02, max_taps);
  };
  const Grid grid = Grid::lobatto(1033, 64);
  EXPECT_REFUSED(footprint(grid, 1000), "too large a table");
  EXPECT_FALSE(ds::detail::rough_colatitudes(grid).empty());
  const Grid twin = Grid::from_rings(ds::detail::gauss_lobatto_rings(1033).colatitudes, {}, 64);
  const int64_t taps = footprint(twin, INT64_MAX).taps();
  EXPECT_EQ(footprint(grid, taps).taps(), taps);
}

}  // namespace
