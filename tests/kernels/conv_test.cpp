#include "support.h"

#include <discosphere/disco/cost_model.h>
#include <discosphere/disco/cpu/execute.h>
#include <discosphere/disco/ring_rank.h>

#include <atomic>

namespace {

using namespace support;
using ds::detail::DirectKernel;
using ds::detail::Schedule;
using ds::detail::Side;

struct Results {
  std::vector<double> output, grad_input, grad_weight;
};

constexpr int64_t kBatch = 2;

Results by_definition(const oracle::Filter& filter, const std::vector<double>& psi, Channels channels,
                      const std::vector<double>& x, const std::vector<double>& w,
                      const std::vector<double>& bias, const std::vector<double>& g) {
  const int64_t inputs = filter.in.npoints();
  const int64_t outputs = filter.out.npoints();
  const int64_t size = std::ssize(psi) / (inputs * outputs);
  const int64_t per_group = channels.in / channels.groups;
  Results results{std::vector<double>(g.size()), std::vector<double>(x.size()),
                  std::vector<double>(w.size())};
  std::vector<double> z(channels.in);
  std::vector<double> dz(channels.in);
  for (int64_t point = 0; point < kBatch * outputs; ++point) {
    for (int64_t o = 0; o < channels.out; ++o) results.output[point * channels.out + o] = bias[o];
    for (int64_t k = 0; k < size; ++k) {
      const auto for_each_neighbor = [&](const auto& visit) {
        for (int64_t i = 0; i < inputs; ++i) {
          const double value = psi[(k * outputs + point % outputs) * inputs + i];
          for (int64_t c = 0; value != 0 && c < channels.in; ++c)
            visit(c, (point / outputs * inputs + i) * channels.in + c, value);
        }
      };
      std::ranges::fill(z, 0);
      std::ranges::fill(dz, 0);
      for_each_neighbor([&](int64_t c, int64_t at, double value) { z[c] += value * x[at]; });
      for (int64_t o = 0; o < channels.out; ++o) {
        for (int64_t c = 0; c < per_group; ++c) {
          const int64_t source = o / (channels.out / channels.groups) * per_group + c;
          results.output[point * channels.out + o] += w[(o * per_group + c) * size + k] * z[source];
          results.grad_weight[(o * per_group + c) * size + k] += g[point * channels.out + o] * z[source];
          dz[source] += w[(o * per_group + c) * size + k] * g[point * channels.out + o];
        }
      }
      for_each_neighbor(
          [&](int64_t c, int64_t at, double value) { results.grad_input[at] += value * dz[c]; });
    }
  }
  return results;
}

// Every kernel on its own, and then two that share the rings at random.
std::vector<Schedule> schedules(const oracle::Filter& filter, std::mt19937& random) {
  std::vector<Schedule> all;
  for (const double share : {0.0, 1.0, 0.5}) {
    all.push_back({DirectKernel::Tiled, Side::Input, random_split(filter.out, share, random),
                   random_split(filter.in, share, random)});
    all.push_back({DirectKernel::Folded, Side::Output, random_split(filter.out, share, random),
                   random_split(filter.in, share, random)});
  }
  return all;
}

void check(const oracle::Filter& filter, const std::vector<Channels>& widths,
           std::span<const Element> elements = std::span(kElements).first(2), double fill = 0) {
  const auto plan = plan_of(filter);
  const std::vector<double> psi = oracle::psi(filter);
  std::mt19937 random(7);
  const auto field_on = [&](const Grid& grid, Element element, int64_t channels) {
    const bool in_planes = !plan->spec.is_flat() && std::bernoulli_distribution()(random);
    return Buffer(element, kBatch, grid, channels, in_planes);
  };
  for (const Channels& channels : widths) {
    for (const Element element : elements) {
      SCOPED_TRACE(testing::Message()
                   << filter.in << " -> " << filter.out << ", channels " << channels.in << " -> "
                   << channels.out << " in " << channels.groups << ", element " << int(element));
      const int64_t weights = channels.out * channels.in / channels.groups * plan->spec.options.basis.size();
      const Buffer x = field_on(filter.in, element, channels.in);
      const Buffer g = field_on(filter.out, element, channels.out);
      const Buffer w(sums_of(element), weights);
      const Buffer bias(sums_of(element), channels.out);
      // In the first sample of one field and the last of the other, so that two fills never meet.
      const Results expected =
          by_definition(filter, psi, channels, x.randomize(random, fill, 23 * channels.in + 1),
                        w.randomize(random), bias.randomize(random),
                        g.randomize(random, -fill, (kBatch * filter.out.npoints() - 22) * channels.out));

      const auto check_layer = [&](ds::detail::CpuConv layer) {
        // So small that the weight's gradient is summed in a few slices.
        if (std::bernoulli_distribution(0.3)(random)) layer.most_gradient_bytes = 4 * weights;
        const auto executor = threads(std::array{1, 2, 3, 12}[random() % 4]);
        const Buffer y = field_on(filter.out, element, channels.out);
        conv_forward(layer, x.view(), w.data(), bias.data(), y.field(), executor);
        EXPECT_TRUE(near(y.values(), expected.output, tolerance_of(element)));
        for (const auto& [for_input, for_weight] : {std::pair{true, true}, {true, false}, {false, true}}) {
          const Buffer dx = field_on(filter.in, element, channels.in);
          const Buffer dw(sums_of(element), weights);
          dw.zero();
          ds::detail::ConvGradients gradients;
          if (for_input) std::tie(gradients.weight, gradients.grad_input) = std::pair{w.data(), dx.field()};
          if (for_weight) std::tie(gradients.input, gradients.grad_weight) = std::pair{x.view(), dw.data()};
          conv_backward(layer, g.view(), gradients, executor);
          EXPECT_TRUE(!for_input || near(dx.values(), expected.grad_input, tolerance_of(element)));
          EXPECT_TRUE(!for_weight || near(dw.values(), expected.grad_weight, tolerance_of(sums_of(element))));
        }
      };
      on_every_instruction_set([&] {
        if (plan->spec.is_flat()) return check_layer({*plan, channels.groups, nullptr});
        for (const Schedule& schedule : schedules(filter, random)) {
          SCOPED_TRACE(describe(schedule));
          check_layer({*plan, channels.groups, &schedule});
        }
      });
    }
  }
}

TEST(ConvKernel, FlatGridsAtEveryWidthAndType) {
  check({Grid::healpix(2, ds::HealpixOrder::Nested), oracle::scattered({5, 21}), "morlet", {3, 3}, 0.7},
        {{1, 1}, {3, 17}, {16, 5}, {25, 33}, {70, 4}, {34, 18, 2}, {16, 16, 16}, {19, 19, 19}, {34, 51, 17}},
        kElements);
}

TEST(ConvKernel, FlatGridsWithEveryNumberOfFunctions) {
  for (int64_t count = 1; count <= 10; ++count) {
    check({oracle::scattered({30}), Grid::octahedral(1), "isotropic morlet", {count}, 0.6, "nodal"},
          {{3, 2}, {12, 2}, {22, 2}, {45, 2}, {64, 2}}, std::span(kElements).first(1));
  }
}

TEST(ConvKernel, FlatGridsWithMirroredDisks) {
  const Grid south_first = Grid::from_latlon({-70, -35, 0, 35, 70}, {-180, -120, -60, 0, 60, 120});
  check({Grid::healpix(5), Grid::healpix(3, ds::HealpixOrder::Xy), "piecewise linear", {3, 4}, 0.5, "modal"},
        {{3, 2}});
  check({Grid::octahedral(3), south_first, "zernike", {4}, 0.8, "nodal", "legacy", true}, {{3, 2}});
  check({Grid::reduced_gaussian({5, 9, 1}), Grid::healpix(2), "piecewise linear", {4, 3}, 1.9, "support"},
        {{3, 2}});
}

TEST(ConvKernel, RingsInOppositeOrders) {
  const Grid south_first =
      Grid::from_latlon({-80, -60, -40, -20, 0, 20, 40, 60}, {-180, -120, -60, 0, 60, 120});
  check({south_first, Grid::equiangular(9, 12), "morlet", {2, 3}, 0.6}, {{3, 2}});
  check({Grid::legendre_gauss(11, 9), south_first, "piecewise linear", {3, 4}, 0.6}, {{4, 4, 4}});
}

TEST(ConvKernel, ChannelCountsAroundTheVectorWidths) {
  std::vector<Channels> widths;
  for (const int64_t count : {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 65, 130}) {
    widths.push_back({count, count % 7 + 1});
    widths.push_back({20, count});
  }
  check({Grid::equiangular(4, 6), Grid::equiangular(4, 6), "morlet", {3, 3}, 1.3}, widths);
}

TEST(ConvKernel, GroupsInEveryType) {
  check({Grid::equiangular(6, 10), Grid::legendre_gauss(3, 5), "zernike", {3}, 0.9},
        {{19, 19, 19}, {5, 45, 5}, {45, 5, 5}, {6, 4, 2}, {34, 42, 2}}, kElements);
}

TEST(ConvKernel, AnyLongitudeRatioInBothCentrings) {
  for (const auto& [in, out] :
       {std::pair{12, 4}, {4, 12}, {12, 9}, {7, 11}, {1, 5}, {6, 1}, {200, 100}, {103, 206}, {101, 99}}) {
    for (const bool transposed : {false, true}) {
      const double cutoff = in > 50 ? 0.6 : 1.1;
      check({Grid::equiangular(3, in),
             Grid::legendre_gauss(2, out),
             "zernike",
             {2},
             1.5 * cutoff,
             "mean",
             "legacy",
             transposed},
            {{2, 3}, {18, 17}});
    }
  }
}

TEST(ConvKernel, RingLengthsOfEveryRadix) {
  for (const int64_t nlon : {2, 3, 8, 14, 25, 27, 32, 49, 64, 66, 90, 97, 128, 143, 146, 196, 251}) {
    const Grid grid = Grid::legendre_gauss(2, nlon);
    check({grid, grid, "morlet", {2, 2}, 1.3}, {{2, 3}});
  }
}

TEST(ConvKernel, EveryBasisSizeUpToSeveralRegisterTiles) {
  // Narrow hats miss a grid this small; dividing by their own mean would magnify rounding noise.
  for (const int64_t size : {1, 2, 3, 4, 5, 6, 7, 8, 10, 19, 90}) {
    check({Grid::lobatto(4, 7), Grid::lobatto(4, 7), "piecewise linear", {2, size}, 1.4, "geometric"},
          {{3, 2}, {17, 18}});
  }
}

TEST(ConvKernel, HatsThatAreMostlyZero) {
  for (const int64_t nlon : {24, 12, 36}) {
    const oracle::Filter filter{
        Grid::legendre_gauss(9, 24), Grid::legendre_gauss(8, nlon), "piecewise linear", {5, 4}, 0.9};
    EXPECT_TRUE(ds::detail::skips_zeros(*plan_of(filter)));
    check(filter, {{3, 2}, {35, 18}});
  }
}

TEST(ConvKernel, ShiftedGridsAndRingsThatNoDiskReaches) {
  const Grid cells = Grid::from_rings({0.2, 0.5, 1.5, 2.9}, {}, 10, 0.31);
  check({cells, Grid::equiangular(9, 15), "morlet", {2, 2}, 0.35}, {{3, 4}, {17, 20}});
  check({Grid::equiangular(9, 15), cells, "morlet", {2, 2}, 0.25}, {{3, 4}, {17, 20}});
}

TEST(ConvKernel, RingsOnWhichTheFunctionsAreDependent) {
  const double equator = std::acos(0.0);
  const Grid grid = Grid::from_rings({0.1, 0.3, 1.0, equator, 2.0, 2.08}, {}, 60);
  for (const int64_t nlon : {60, 80, 120}) {
    const oracle::Filter filter{
        grid, Grid::from_rings({0.2, 1.0, equator, 2.03, 2.6}, {}, nlon), "harmonic", {3, 3}, 0.13};
    const auto plan = plan_of(filter);
    for (const bool adjoint : {false, true}) {
      const auto& rings = plan->reduced_rings(adjoint, /*keep_signs=*/false);
      EXPECT_TRUE(
          std::ranges::any_of(rings, [](const auto& ring) { return ring.reduced() && ring.rank > 1; }));
      EXPECT_FALSE(std::ranges::all_of(rings, &ds::detail::ReducedRing::reduced));
    }
    check(filter, {{3, 4}, {nlon == 60 ? 70 : 18, 34, nlon == 60 ? 1 : 2}});
  }
}

TEST(ConvKernel, AFillValueReachesItsDisksAlone) {
  check({Grid::equiangular(7, 20), Grid::legendre_gauss(5, 15), "zernike", {2}, 0.6}, {{6, 4, 2}, {17, 10}},
        std::span(kElements).first(3), 1e20);
}

TEST(ConvKernel, ACutoffThatCoversTheSphere) {
  check({Grid::legendre_gauss(5, 9), Grid::equiangular(4, 6), "piecewise linear", {4}, 3.2},
        {{3, 4}, {17, 20}});
}

// What the processor's instructions compute, on any processor.
std::atomic<int64_t> bfloat16_products;
void plain_bfloat16_product(const ds::detail::BFloat16Matrices& of) {
  EXPECT_TRUE(of.depth % 2 == 0 && of.columns <= 64);
  ++bfloat16_products;
  for (int64_t row = 0; row < of.rows; ++row) {
    for (int64_t column = 0; column < of.columns; ++column) {
      float sum = of.accumulates ? of.c[row * of.c_stride + column] : 0;
      for (int64_t d = 0; d < of.depth; ++d) {
        sum += float_from_bfloat16(of.a[row * of.a_stride + d]) *
               float_from_bfloat16(of.b[(d / 2 * of.columns + column) * 2 + d % 2]);
      }
      of.c[row * of.c_stride + column] = sum;
    }
  }
}

TEST(ConvKernel, MixesWithABFloat16Product) {
  constexpr Element kType = Element::BFloat16;
  constexpr double kTolerance = 2 * 0x1p-8;  // a factor is rounded, and then the result
  // The second grid has rings with dependent functions, whose weights are combined before they are rounded.
  for (const Grid& grid : {Grid::legendre_gauss(3, 7), Grid::from_rings({0.1, 1.5}, {}, 60)}) {
    const oracle::Filter filter{grid, grid, "harmonic", {3, 3}, grid.nlon() == 7 ? 1.3 : 0.13};
    const auto plan = plan_of(filter);
    std::mt19937 random(2);
    for (const Channels channels : {Channels{71, 5}, {6, 134, 2}}) {
      const int64_t weights = channels.out * channels.in / channels.groups * 9;
      const Buffer x(kType, kBatch, grid, channels.in);
      const Buffer g(kType, kBatch, grid, channels.out);
      const Buffer w(Element::Float32, weights);
      const Buffer bias(Element::Float32, channels.out);
      const Results expected =
          by_definition(filter, oracle::psi(filter), channels, x.randomize(random), w.randomize(random),
                        bias.randomize(random), g.randomize(random));
      const Schedule tiled = schedules(filter, random).front();
      const ds::detail::CpuConv layer{*plan, channels.groups, &tiled, plain_bfloat16_product};
      on_every_instruction_set([&] {
        const Buffer y(kType, kBatch, grid, channels.out);
        const Buffer dx(kType, kBatch, grid, channels.in);
        const Buffer dw(Element::Float32, weights);
        dw.zero();
        conv_forward(layer, x.view(), w.data(), bias.data(), y.field(), threads(2));
        EXPECT_GT(bfloat16_products.exchange(0), 0);
        conv_backward(layer, g.view(), {w.data(), dx.field(), x.view(), dw.data()}, threads(2));
        EXPECT_GT(bfloat16_products.exchange(0), 0);
        EXPECT_TRUE(near(y.values(), expected.output, kTolerance));
        EXPECT_TRUE(near(dx.values(), expected.grad_input, kTolerance));
        EXPECT_TRUE(near(dw.values(), expected.grad_weight, kTolerance / 2));
      });
    }
  }
}

}  // namespace
