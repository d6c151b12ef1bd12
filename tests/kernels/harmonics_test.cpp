#include "../support/harmonic_oracle.h"
#include "support.h"

#include <discosphere/harmonics/cpu/kernels.h>

namespace {

using namespace support;

// Complex numbers, in a buffer of twice as many real ones.
class Coefficients {
 public:
  Coefficients(Element element, int64_t batch, int64_t rows, int64_t orders, int64_t channels, bool in_planes)
      : buffer_(element, 2 * batch * rows * orders * channels),
        field_{buffer_.field().data, element, batch, rows, orders, channels, in_planes} {}

  const Buffer& buffer() const { return buffer_; }
  ds::detail::Field field() const { return field_; }
  ds::detail::ConstField view() const {
    return {field_.data, field_.element,  field_.batch,    field_.nlat,
            field_.nlon, field_.channels, field_.in_planes};
  }
  // Of the real part, among the buffer's values.
  int64_t index(int64_t sample, int64_t entry, int64_t channel) const {
    return 2 * (field_.at(sample, 0, entry, channel) - field_.data) / bytes_of(field_.element);
  }

 private:
  Buffer buffer_;
  ds::detail::Field field_;
};

struct Layouts {
  bool field_in_planes = false;
  bool coefficients_in_planes = false;
};

// Both directions of the plan's map.
void check(const oracle::Harmonics& transform, int64_t batch, int64_t channels, Element element,
           Layouts layouts) {
  const auto& [grid, lmax, mmax, inverse, vector] = transform;
  SCOPED_TRACE(testing::Message() << grid << ", " << lmax << " × " << mmax << ", inverse " << inverse
                                  << ", vector " << vector << ", " << channels << " channels, element "
                                  << int(element) << ", planes " << layouts.field_in_planes
                                  << layouts.coefficients_in_planes);
  const ds::detail::HarmonicPlan plan(
      {grid, {lmax, mmax}, ds::HarmonicNorm::Ortho, true, inverse, vector, ds::kDefaultConvention});
  const auto matrix = oracle::harmonic_matrix(transform);
  const int64_t points = transform.components() * grid.npoints();
  const int64_t rows = transform.components() * lmax;
  const Element sums = sums_of(element);

  std::mt19937 random(5);
  const Buffer x(element, batch, 1, points, channels, layouts.field_in_planes);
  const Coefficients a(sums, batch, rows, mmax, channels, layouts.coefficients_in_planes);
  const std::vector<double> xs = x.randomize(random);
  const std::vector<double> as = a.buffer().randomize(random);
  std::vector<double> expected_a(as.size());
  std::vector<double> expected_x(xs.size());
  for (int64_t field = 0; field < batch * channels; ++field) {
    for (int64_t entry = 0; entry < rows * mmax; ++entry) {
      const int64_t i = a.index(field / channels, entry, field % channels);
      for (int64_t point = 0; point < points; ++point) {
        const int64_t j = (field / channels * points + point) * channels + field % channels;
        const std::complex<double> factor = matrix[entry * points + point];
        expected_a[i] += factor.real() * xs[j];
        expected_a[i + 1] += factor.imag() * xs[j];
        expected_x[j] += factor.real() * as[i] + factor.imag() * as[i + 1];
      }
    }
  }
  on_every_instruction_set([&] {
    const Coefficients found_a(sums, batch, rows, transform.mmax, channels, layouts.coefficients_in_planes);
    const Buffer found_x(sums, batch, 1, points, channels, layouts.field_in_planes);
    to_coefficients(plan, x.view(), found_a.field(), threads(3));
    to_field(plan, a.view(), found_x.field(), threads(3));
    EXPECT_TRUE(near(found_a.buffer().values(), expected_a, tolerance_of(sums)));
    EXPECT_TRUE(near(found_x.values(), expected_x, tolerance_of(sums)));
  });
}

TEST(HarmonicKernel, EveryKindOfGridAndTransform) {
  for (const Grid& grid : oracle::grids_without_poles()) {
    for (const int kind : {0, 1, 2, 3})
      check({grid, 7, 7, kind % 2 == 1, kind > 1}, 2, 3, Element::Float64, {kind == 1, kind == 2});
  }
}

TEST(HarmonicKernel, ChannelCountsAroundTheVectorWidthsInEveryTypeAndLayout) {
  for (const Element element : kElements) {
    for (const int64_t channels : {1, 7, 8, 17, 45, 131}) {
      for (const Layouts layouts : {Layouts{false, false}, {false, true}, {true, false}, {true, true}})
        check({Grid::legendre_gauss(3, 6), 3, 4, false, channels == 17}, 3, channels, element, layouts);
    }
  }
}

TEST(HarmonicKernel, TruncationsOfAnyShape) {
  for (const auto& [lmax, mmax] : {std::pair{1, 1}, {2, 1}, {9, 2}, {3, 11}, {12, 12}}) {
    for (const Grid& grid : {Grid::equiangular(5, 8), Grid::equidistant(4, 1), Grid::legendre_gauss(1, 2)})
      check({grid, lmax, mmax}, 1, 2, Element::Float32, {});
  }
}

// Here the high orders leave out the rings near the poles.
TEST(HarmonicKernel, ManyOrders) {
  const Grid grid = Grid::from_rings({0.01, 0.1, 0.3, 0.6, 1.5, std::numbers::pi - 0.3, 3.1}, {}, 90);
  for (const Element element : {Element::Float32, Element::Float64}) {
    for (const bool vector : {false, true}) check({grid, 44, 44, true, vector}, 1, 1, element, {});
    const ds::detail::LegendreFunctions functions({grid.colatitudes(), 44, 44, false});
    EXPECT_GE(functions.first_pairs(element).back(), 3);
    EXPECT_EQ(functions.pairs.size(), 6);
  }
}

TEST(HarmonicKernel, SymmetricGridsPairEveryRing) {
  for (const char* name : {"equiangular", "legendre-gauss", "lobatto", "trapezoidal"}) {
    const ds::detail::LegendreFunctions functions({Grid::named(name, 721, 1).colatitudes(), 1, 1, false});
    EXPECT_EQ(functions.pairs.size(), 361) << name;
  }
}

}  // namespace
