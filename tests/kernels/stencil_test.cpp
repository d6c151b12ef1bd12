#include "support.h"

#include <numbers>

namespace {

using namespace support;
using ds::FilterBasis;
using ds::detail::Stencil;

// Reads a table through one of its footprints, in the oracle's layout.
std::vector<double> densified(const Stencil& stencil, bool adjoint = false) {
  const ds::detail::Footprint& footprint = adjoint ? stencil.adjoint : stencil.forward;
  const int64_t inputs = stencil.forward.source().points();
  const int64_t pairs = inputs * stencil.forward.target().points();
  std::vector<double> dense(stencil.basis_size * pairs);
  for (int64_t target = 0; target < footprint.target().points(); ++target) {
    for (const auto& arc : footprint.arcs(target / footprint.target().nlon)) {
      const auto run = footprint.run(arc, target % footprint.target().nlon);
      for (int64_t n = 0; n < run.length; ++n) {
        const int64_t nlon = footprint.source().nlon;
        const int64_t source = arc.source_ring * nlon + ds::detail::wrap(run.first + n, nlon);
        for (int64_t k = 0; k < stencil.basis_size; ++k) {
          dense[k * pairs + (adjoint ? source * inputs + target : target * inputs + source)] +=
              stencil.values[(run.tap + n * footprint.run_tap_step()) * stencil.basis_size + k];
        }
      }
    }
  }
  return dense;
}

Stencil built(const oracle::Filter& filter) { return build_stencil(options_of(filter), threads(3)); }

// Where a function vanishes on a whole ring, rounding noise of 1e-16 is divided by the guard of 1e-9.
constexpr double kGuardedTolerance = 1e-6;

TEST(Stencil, EveryBasisAndNormalizationMatchesTheOracle) {
  const std::vector<std::pair<std::string, std::vector<int64_t>>> bases{{"piecewise linear", {3}},
                                                                        {"piecewise linear", {4}},
                                                                        {"piecewise linear", {3, 4}},
                                                                        {"piecewise linear", {4, 3}},
                                                                        {"morlet", {2, 3}},
                                                                        {"isotropic morlet", {4, 2}},
                                                                        {"harmonic", {3}},
                                                                        {"zernike", {5}},
                                                                        {"fourier-bessel", {2, 2}}};
  for (const auto& [basis, shape] : bases) {
    for (const char* mode : {"nodal", "mean", "support", "modal", "geometric", "none"}) {
      for (const bool transposed : {false, true}) {
        const oracle::Filter filter{
            Grid::equiangular(7, 12), Grid::lobatto(5, 8), basis, shape, 0.93, mode, "legacy", transposed};
        const bool guarded = mode == std::string("nodal") || mode == std::string("modal");
        EXPECT_TRUE(near(densified(built(filter)), oracle::psi(filter), guarded ? kGuardedTolerance : 1e-12))
            << basis << ' ' << shape[0] << ' ' << mode << ' ' << transposed;
      }
    }
  }
}

TEST(Stencil, AnyTwoGridsWorkInBothDirections) {
  std::mt19937 random(1);
  const auto draw = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  const auto grid = [&] {
    const std::array names{"equiangular", "legendre-gauss", "lobatto", "equiangular-trapezoidal",
                           "equidistant"};
    const Grid named = Grid::named(names[draw(0, 4)], draw(2, 7), draw(1, 14));
    return draw(0, 2) > 0 ? named
                          : Grid::from_rings(named.colatitudes(), {}, named.nlon(), draw(-30, 30) * 0.107);
  };
  for (int round = 0; round < 100; ++round) {
    const oracle::Filter filter{grid(),    grid(),   "zernike",      {3}, draw(1, 40) * 0.0871,
                                "support", "legacy", draw(0, 1) == 1};
    const Stencil stencil = built(filter);
    std::vector<double> expected = oracle::psi(filter);
    // The bearing of an antipode is as undefined as the centre's; only function 0 is blind to it.
    if (filter.cutoff > 3.1) expected.resize(expected.size() / 6);
    for (const bool adjoint : {false, true}) {
      EXPECT_TRUE(
          near(std::span<const double>(densified(stencil, adjoint)).first(expected.size()), expected, 1e-11))
          << filter.in << ' ' << filter.out << ' ' << filter.cutoff;
    }
  }
}

TEST(Stencil, ZeroSupportSettingsDifferWhereAHatMissesRings) {
  for (const char* mode : {"mean", "support", "modal"}) {
    std::map<std::string, std::vector<double>> tables;
    for (const char* zeros : {"legacy", "include", "exclude"}) {
      const oracle::Filter filter{Grid::legendre_gauss(8, 16),
                                  Grid::legendre_gauss(8, 16),
                                  "piecewise linear",
                                  {5, 3},
                                  0.3,
                                  mode,
                                  zeros};
      tables[zeros] = densified(built(filter));
      EXPECT_TRUE(near(tables[zeros], oracle::psi(filter), kGuardedTolerance)) << mode << ' ' << zeros;
    }
    EXPECT_FALSE(near(tables[mode == std::string("mean") ? "exclude" : "include"], tables["legacy"], 1e-2))
        << mode;
  }
}

TEST(Stencil, AUserBasisEqualsTheBuiltInOneWithItsFormula) {
  const oracle::Filter filter{
      Grid::equiangular(7, 12), Grid::legendre_gauss(4, 9), "morlet", {1, 2}, 0.8, "modal"};
  auto options = options_of(filter);
  options.basis = FilterBasis::custom(2,
                                      [](double u, double phi, std::span<double> values) {
                                        values[0] = std::pow(std::cos(std::numbers::pi * u / 2), 2);
                                        values[1] =
                                            values[0] * std::sin(std::numbers::pi * u * std::sin(phi));
                                      },
                                      {0});
  EXPECT_TRUE(near(densified(build_stencil(options, threads(2))), oracle::psi(filter), kGuardedTolerance));
}

TEST(Stencil, ItsSizeFollowsTheTapsAndNotTheGrid) {
  const Grid fine = Grid::equiangular_trapezoidal(3601, 7200);
  EXPECT_LT(built({fine, fine, "morlet", {1}, 0.001}).bytes(), size_t{2} << 20);
}

TEST(Stencil, BadArgumentsAreRefused) {
  EXPECT_REFUSED(FilterBasis::named("gabor", {3}), "\"gabor\"", "fourier-bessel");
  EXPECT_REFUSED(FilterBasis::named("morlet", {3, 3, 3}), "3 numbers");
  EXPECT_REFUSED(FilterBasis::morlet(0, 3), "kernel_shape holds 0");
  EXPECT_REFUSED(FilterBasis::zernike(100), "more than 1024");
  EXPECT_REFUSED(FilterBasis::custom(2, nullptr), "empty function");
  EXPECT_REFUSED(ds::normalization_named("l2"), "basis_norm_mode", "geometric");
  EXPECT_REFUSED(ds::convention_named("0.9"), "torch-harmonics-0.9.3");
  EXPECT_REFUSED(ConvPlan::of("{"), "spec");
  EXPECT_REFUSED(ConvPlan::of(R"({"version":3})"), "version 3", "upgrade");
  EXPECT_REFUSED(built({Grid::equiangular(721, 1440), Grid::equiangular(721, 1440), "morlet", {3}, 3}),
                 "too large");

  auto options = options_of({Grid::equiangular(5, 8), Grid::equiangular(5, 8)});
  options.basis =
      FilterBasis::custom(1, [](double u, double, std::span<double> values) { values[0] = 1 / u; });
  EXPECT_REFUSED(ConvPlan::of(options), "function 0", "u = 0");
}

}  // namespace
