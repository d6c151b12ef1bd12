// The GPU's resampling against the oracle.
#include "../layers/dense.h"
#include "fields.h"

namespace {

using namespace support;

void check_resampling(const Grid& in, const Grid& out, int64_t channels, at::ScalarType type, bool aligned) {
  SCOPED_TRACE(c10::str(in, " -> ", out, ", ", channels, " channels, ", type, aligned ? "" : ", unaligned"));
  const auto resample = [&](const Tensors& t) { return ds::resample(t[0], ds::ResampleOptions(in, out)); };
  expect_same_function(on_gpu(resample, aligned), dense_interpolation(in, out),
                       {random_field(2, channels, in, type)}, tolerance_of(type));
}

TEST(GpuResample, ChannelCountsAroundPacksInEveryType) {
  for (const at::ScalarType type : kTypes) {
    for (const int64_t channels : {1, 3, 4, 8, 9, 24}) {
      for (const bool aligned : {true, false}) {
        check_resampling(Grid::legendre_gauss(4, 7), Grid::equiangular(7, 10), channels, type, aligned);
      }
    }
  }
}

TEST(GpuResample, AnyTwoGrids) {
  const std::vector<Grid> grids{Grid::equiangular(9, 16), Grid::legendre_gauss(1, 1), Grid::equidistant(5, 7),
                                Grid::legendre_gauss(2, 150), Grid::from_rings({0, 0.4, 2}, {}, 5, -2.3)};
  for (const Grid& in : grids) {
    for (const Grid& out : grids) check_resampling(in, out, 3, at::kDouble, true);
  }
}

}  // namespace
