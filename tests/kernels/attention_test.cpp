#include "support.h"

#include <discosphere/attention/cpu/kernels.h>

#include <deque>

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

// Query, key and value, and then their tangents.
using Duals = std::array<Values, 6>;

// By the quotient rule on Σ e · v / Σ e, with e = area · exp(score).
Values tangent_by_definition(const Values& measure, int64_t outputs, Widths widths, const Duals& fields) {
  const auto& [q, k, v, dq, dk, dv] = fields;
  const int64_t inputs = std::ssize(measure) / outputs;
  Values tangent;
  for (int64_t row = 0; row < kBatch * outputs * widths.heads; ++row) {
    const int64_t point = row / widths.heads;
    struct Pair {
      int64_t key_row;
      double area, score, change;
    };
    std::vector<Pair> pairs;
    for (int64_t i = 0; i < inputs; ++i) {
      Pair pair{(point / outputs * inputs + i) * widths.heads + row % widths.heads,
                measure[point % outputs * inputs + i], 0, 0};
      if (pair.area == 0) continue;
      for (int64_t c = 0; c < widths.key; ++c) {
        const int64_t a = row * widths.key + c;
        const int64_t b = pair.key_row * widths.key + c;
        pair.score += kScale * q[a] * k[b];
        pair.change += kScale * (dq[a] * k[b] + q[a] * dk[b]);
      }
      pairs.push_back(pair);
    }
    if (pairs.empty()) {
      tangent.insert(tangent.end(), widths.value, 0);
      continue;
    }
    const double peak = std::ranges::max(pairs, {}, &Pair::score).score;
    for (int64_t c = 0; c < widths.value; ++c) {
      double above = 0;
      double below = 0;
      double d_above = 0;
      double d_below = 0;
      for (const Pair& pair : pairs) {
        const double e = pair.area * std::exp(pair.score - peak);
        const int64_t at = pair.key_row * widths.value + c;
        above += e * v[at];
        below += e;
        d_above += e * (pair.change * v[at] + dv[at]);
        d_below += e * pair.change;
      }
      tangent.push_back((d_above * below - above * d_below) / (below * below));
    }
  }
  return tangent;
}

// Random fields and tangents. Without a cutoff, for global attention.
class TangentCase {
 public:
  TangentCase(const Grid& in, const Grid& out, std::optional<double> cutoff, Widths widths, Element element)
      : out_(out),
        widths_(widths),
        element_(element),
        plan_(ds::detail::attention_plan({in, out, cutoff, ds::kDefaultConvention})),
        measure_(oracle::attention_measure(in, out, cutoff.value_or(4))) {
    std::mt19937 random(4);
    for (int i = 0; i < 6; ++i) {
      const int64_t width = i % 3 == 2 ? widths.value : widths.key;
      fields_.emplace_back(element, kBatch, i % 3 == 0 ? out : in, widths.heads * width).randomize(random);
    }
  }

  enum Name : uint8_t { Query, Key, Value, QueryTangent, KeyTangent, ValueTangent };

  // Only in float32.
  std::span<float> operator[](Name name) const {
    return {static_cast<float*>(fields_[name].data()), fields_[name].values().size()};
  }

  // The kernel's result is finite just where the definition's is, and agrees there. Returns how many numbers
  // are not.
  int64_t expect_definition(double tolerance) const {
    Duals values;
    std::ranges::transform(fields_, values.begin(), &Buffer::values);
    Values expected = tangent_by_definition(measure_, out_.npoints(), widths_, values);
    const std::vector<size_t> spoiled = clear_spoiled(expected);
    on_every_instruction_set([&] {
      for (const int64_t workers : {1, 5}) {
        const Buffer tangent(element_, kBatch, out_, widths_.heads * widths_.value);
        attend_tangent(
            {plan_.get(), widths_.heads, kScale, fields_[Query].view(), fields_[Key].view(),
             fields_[Value].view()},
            {fields_[QueryTangent].view(), fields_[KeyTangent].view(), fields_[ValueTangent].view()},
            tangent.field(), threads(workers));
        Values actual = tangent.values();
        EXPECT_EQ(clear_spoiled(actual), spoiled);
        EXPECT_TRUE(near(actual, expected, tolerance));
      }
    });
    return std::ssize(spoiled);
  }

 private:
  // Sets the numbers that are not finite to 0, and returns their indices.
  static std::vector<size_t> clear_spoiled(Values& values) {
    std::vector<size_t> indices;
    for (size_t i = 0; i < values.size(); ++i) {
      if (std::isfinite(values[i])) continue;
      values[i] = 0;
      indices.push_back(i);
    }
    return indices;
  }

  Grid out_;
  Widths widths_;
  Element element_;
  std::shared_ptr<const ds::detail::AttentionPlan> plan_;
  Values measure_;
  std::deque<Buffer> fields_;
};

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
    const Results expected = by_definition(measure, out.npoints(), widths, q.randomize(random),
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
    for (const std::optional<double> reach : {std::optional(cutoff), std::optional<double>()})
      EXPECT_EQ(TangentCase(in, out, reach, widths, element).expect_definition(tolerance_of(element)), 0);
  }
}

TEST(AttentionKernel, HeadWidthsAroundTheVectorWidths) {
  const Grid grid = Grid::equiangular(5, 19);
  for (const int64_t width : {1, 3, 4, 7, 8, 9, 15, 16, 17, 33})
    check(grid, grid, 0.9, {width % 3 + 1, width, 34 - width});
}

// Multiples of 32 have kernels of their own.
TEST(AttentionKernel, WideHeads) {
  check(Grid::equiangular(5, 19), Grid::equiangular(5, 19), 0.9, {2, 32, 64});
  check(Grid::equiangular(13, 24), Grid::from_rings({0.6, 2.5}, {}, 9, -0.4), 0.3, {1, 64, 32});
  check(Grid::legendre_gauss(4, 25), Grid::equiangular(2, 7), 3.2, {1, 32, 32});
  // The poles' 280 keys go to the other kernel. At the smaller cutoff the equator's 120 do not, with 8 lanes
  // or 16, so both kernels add to the keys' gradients.
  for (const double cutoff : {0.86, 1.0})
    check(Grid::legendre_gauss(6, 140), Grid::equiangular(3, 5), cutoff, {1, 32, 32});
  for (const auto& [in, out] : {std::pair{20, 10}, {10, 20}, {12, 9}, {7, 23}, {1, 5}, {6, 1}})
    check(Grid::equiangular(5, in), Grid::legendre_gauss(3, out), in == 1 ? 2 : 0.9, {1, 32, 32});
}

TEST(AttentionKernel, FlatGrids) {
  check(Grid::healpix(3), Grid::octahedral(2), 1.3, {2, 17, 9});
  check(Grid::healpix(2), Grid::healpix(8, ds::HealpixOrder::Nested), 0.6, {1, 3, 2});
  check(oracle::scattered({6, 7}), oracle::scattered({53}), 0.4, {3, 4, 8});  // some disks are empty
  check(Grid::equiangular(5, 8), oracle::scattered({17}), 0.7, {1, 8, 3});
}

TEST(AttentionKernel, RingsInOppositeOrders) {
  const Grid south_first =
      Grid::from_latlon({-80, -60, -40, -20, 0, 20, 40, 60, 80}, {0, 60, 120, 180, 240, 300});
  check(south_first, Grid::equiangular(11, 12), 0.6, {2, 3, 5});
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

// A few keys, several chunks of them, and the whole sphere.
void for_each_reach(const std::function<void(const TangentCase&)>& test) {
  for (const std::optional<double> cutoff :
       {std::optional(0.3), std::optional(1.2), std::optional<double>()}) {
    SCOPED_TRACE(cutoff.value_or(0));
    test({Grid::legendre_gauss(12, 40), Grid::equiangular(5, 35), cutoff, {2, 4, 3}, Element::Float32});
  }
}

// The scores, their tangents and the sums over values are each rounded at the size of the mean. Without
// centring, the error would grow with its square.
TEST(AttentionTangentKernel, KeysAndValuesWithALargeMean) {
  constexpr float kMean = 280;
  for_each_reach([&](const TangentCase& fields) {
    for (const auto name : {TangentCase::Key, TangentCase::Value}) {
      for (float& x : fields[name]) x += kMean;
    }
    EXPECT_EQ(fields.expect_definition(4 * kMean * std::numeric_limits<float>::epsilon()), 0);
  });
}

TEST(AttentionTangentKernel, OneKeyWithAllTheWeightLeavesOnlyItsValuesTangent) {
  for_each_reach([](const TangentCase& fields) {
    for (float& x : fields[TangentCase::Query]) x *= 1e6F;
    EXPECT_EQ(fields.expect_definition(tolerance_of(Element::Float32)), 0);
  });
}

TEST(AttentionTangentKernel, BadValuesStayInTheirDisks) {
  using enum TangentCase::Name;
  for_each_reach([](const TangentCase& fields) {
    for (const auto name : {Query, Key, Value, QueryTangent, KeyTangent, ValueTangent}) {
      const std::span<float> field = fields[name];
      float& number = field[field.size() / 4 + 13];  // near the first sample's equator
      const float good = number;
      for (const float bad : {NAN, INFINITY}) {
        SCOPED_TRACE(testing::Message() << bad << " in field " << int{name});
        number = bad;
        EXPECT_GT(fields.expect_definition(tolerance_of(Element::Float32)), 0);
      }
      number = good;
    }
  });
}

}  // namespace
