#include "support.h"

#include <discosphere/attention/cpu/projection.h>

namespace {

using namespace support;
using Values = std::vector<double>;

constexpr int64_t kBatch = 2;

TEST(ProjectionKernel, MatchesPlainLoopsInEveryType) {
  std::mt19937 random(5);
  const Grid grid = Grid::equiangular(5, 23);
  const int64_t points = kBatch * grid.npoints();
  for (const Element element : kElements) {
    for (const auto& widths : {std::array<int64_t, 3>{1, 2, 3}, {16, 32, 17}, {101, 5, 80}}) {
      const int64_t in = widths[0];
      const int64_t rows = widths[1] + widths[2];
      const auto field = [&](int64_t channels) { return Buffer(element, kBatch, grid, channels); };
      const Buffer x = field(in);
      const Buffer g0 = field(widths[1]);
      const Buffer g1 = field(widths[2]);
      const Buffer w(sums_of(element), rows * in);
      const Buffer bias(sums_of(element), rows);
      const Values xs = x.randomize(random);
      const Values ws = w.randomize(random);
      const Values biases = bias.randomize(random);
      const std::array gs{g0.randomize(random), g1.randomize(random)};
      std::array ys = gs;
      Values dxs(xs.size());
      Values dws(ws.size());
      Values dbiases(rows);
      for (int64_t n = 0; n < points * rows; ++n) {
        const int64_t point = n / rows;
        const int64_t row = n % rows;
        const int64_t which = row < widths[1] ? 0 : 1;
        const int64_t at = point * widths[1 + which] + row - which * widths[1];
        ys[which][at] = biases[row];
        dbiases[row] += gs[which][at];
        for (int64_t c = 0; c < in; ++c) {
          ys[which][at] += ws[row * in + c] * xs[point * in + c];
          dxs[point * in + c] += ws[row * in + c] * gs[which][at];
          dws[row * in + c] += gs[which][at] * xs[point * in + c];
        }
      }
      on_every_instruction_set([&] {
        const Buffer y0 = field(widths[1]);
        const Buffer y1 = field(widths[2]);
        const Buffer dx = field(in);
        const Buffer dw(sums_of(element), rows * in);
        const Buffer dbias(sums_of(element), rows);
        dw.zero();
        dbias.zero();
        project_fields(x.view(), w.data(), bias.data(), {{y0.field(), y1.field()}}, threads(2));
        project_fields_backward(x.view(), w.data(), {{g0.view(), g1.view()}},
                                {dx.field(), dw.data(), dbias.data()}, threads(3));
        EXPECT_TRUE(near(y0.values(), ys[0], tolerance_of(element)));
        EXPECT_TRUE(near(y1.values(), ys[1], tolerance_of(element)));
        EXPECT_TRUE(near(dx.values(), dxs, tolerance_of(element)));
        EXPECT_TRUE(near(dw.values(), dws, tolerance_of(sums_of(element))));
        EXPECT_TRUE(near(dbias.values(), dbiases, tolerance_of(sums_of(element))));
      });
    }
  }
}

}  // namespace
