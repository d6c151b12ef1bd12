#include "support.h"

#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/attention/cpu/projection.h>

namespace {

using namespace support;
using Values = std::vector<double>;

constexpr int64_t kBatch = 2;
constexpr double kScale = 0.37;

struct Widths {
  int64_t heads;
  int64_t key;  // per head
  int64_t value;
};

struct Results {
  Values output, grad_query, grad_key, grad_value;
};

Results by_definition(const Values& measure, int64_t outputs, Widths widths, const Values& q, const Values& k,
                      const Values& v, const Values& g) {
  const int64_t inputs = std::ssize(measure) / outputs;
  Results results{Values(g.size()), Values(q.size()), Values(k.size()), Values(v.size())};
  for (int64_t row = 0; row < kBatch * outputs * widths.heads; ++row) {
    const int64_t point = row / widths.heads;
    const auto key_row = [&](int64_t i) {
      return (point / outputs * inputs + i) * widths.heads + row % widths.heads;
    };
    Values p(inputs);
    Values dp(inputs);
    double total = 0;
    double mean = 0;
    for (int64_t i = 0; i < inputs; ++i) {
      const double weight = measure[point % outputs * inputs + i];
      if (weight == 0) continue;
      double score = 0;
      for (int64_t c = 0; c < widths.key; ++c)
        score += q[row * widths.key + c] * k[key_row(i) * widths.key + c];
      for (int64_t c = 0; c < widths.value; ++c)
        dp[i] += g[row * widths.value + c] * v[key_row(i) * widths.value + c];
      p[i] = weight * std::exp(kScale * score);
      total += p[i];
      mean += p[i] * dp[i];
    }
    for (int64_t i = 0; i < inputs; ++i) {
      if (p[i] == 0) continue;
      for (int64_t c = 0; c < widths.value; ++c) {
        results.output[row * widths.value + c] += p[i] / total * v[key_row(i) * widths.value + c];
        results.grad_value[key_row(i) * widths.value + c] += p[i] / total * g[row * widths.value + c];
      }
      const double grad_score = kScale * p[i] / total * (dp[i] - mean / total);
      for (int64_t c = 0; c < widths.key; ++c) {
        results.grad_query[row * widths.key + c] += grad_score * k[key_row(i) * widths.key + c];
        results.grad_key[key_row(i) * widths.key + c] += grad_score * q[row * widths.key + c];
      }
    }
  }
  return results;
}

void check(const Grid& in, const Grid& out, double cutoff, Widths widths) {
  SCOPED_TRACE(testing::Message() << in << " -> " << out << ", widths " << widths.key << ", "
                                  << widths.value);
  const auto plan = ds::detail::attention_plan({in, out, cutoff, ds::kDefaultConvention});
  const Values measure = oracle::attention_measure(in, out, cutoff);
  std::mt19937 random(3);
  for (const Element element : {Element::Float32, Element::Float64}) {
    const auto keys_on = [&](const Grid& grid) {
      return Buffer(element, kBatch, grid, widths.heads * widths.key);
    };
    const auto values_on = [&](const Grid& grid) {
      return Buffer(element, kBatch, grid, widths.heads * widths.value);
    };
    const Buffer q = keys_on(out);
    const Buffer k = keys_on(in);
    const Buffer v = values_on(in);
    const Buffer g = values_on(out);
    const Results expected = by_definition(measure, points_of(out), widths, q.randomize(random),
                                           k.randomize(random), v.randomize(random), g.randomize(random));
    const ds::detail::AttentionInputs inputs{plan.get(), widths.heads, kScale, q.view(), k.view(), v.view()};
    on_every_instruction_set([&] {
      for (const int64_t workers : {1, 5}) {
        const Buffer y = values_on(out);
        const Buffer dq = keys_on(out);
        const Buffer dk = keys_on(in);
        const Buffer dv = values_on(in);
        const Buffer log_sum(element, kBatch, out, widths.heads);
        attend(inputs, y.field(), log_sum.field(), threads(workers));
        attend_backward(inputs, {g.view(), dq.field(), dk.field(), dv.field()}, threads(workers));
        EXPECT_TRUE(near(y.values(), expected.output, tolerance_of(element)));
        EXPECT_TRUE(near(dv.values(), expected.grad_value, tolerance_of(element)));
        // These two hold a difference of nearly equal numbers wherever one key dominates.
        EXPECT_TRUE(near(dq.values(), expected.grad_query, 2 * tolerance_of(element)));
        EXPECT_TRUE(near(dk.values(), expected.grad_key, 2 * tolerance_of(element)));
      }
    });
  }
}

TEST(AttentionKernel, HeadWidthsAroundTheVectorWidths) {
  const Grid grid = Grid::equiangular(5, 19);
  for (const int64_t width : {1, 3, 4, 7, 8, 9, 15, 16, 17, 33})
    check(grid, grid, 0.9, {width % 3 + 1, width, 34 - width});
}

TEST(AttentionKernel, AnyLongitudeRatio) {
  for (const auto& [in, out] : {std::pair{40, 20}, {20, 40}, {36, 27}, {7, 37}, {37, 7}, {1, 5}, {6, 1}}) {
    check(Grid::equiangular(7, in), Grid::legendre_gauss(5, out), in == 1 ? 2 : 0.7, {2, 3, 5});
  }
}

TEST(AttentionKernel, ShiftedGridsAndKeysThatNobodyReaches) {
  check(Grid::equiangular(13, 24), Grid::from_rings({0.6, 2.5}, {}, 9, -0.4), 0.3, {1, 4, 4});
}

TEST(AttentionKernel, NeighborhoodsOfManyChunks) {
  check(Grid::legendre_gauss(6, 70), Grid::equiangular(3, 35), 3.2, {2, 4, 3});
}

TEST(ProjectionKernel, MatchesPlainLoopsInEveryType) {
  std::mt19937 random(5);
  const Grid grid = Grid::equiangular(5, 23);
  const int64_t points = kBatch * points_of(grid);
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
