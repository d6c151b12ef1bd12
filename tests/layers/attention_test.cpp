// Attention on projected fields, against the oracle.
#include "dense.h"
#include "support.h"

#include <ATen/Parallel.h>

namespace {

using namespace support;

struct AttentionCall {
  Grid in;
  Grid out;
  std::optional<double> cutoff;  // global attention without one
  int64_t heads = 2;
  int64_t key = 6;
  int64_t value = 4;
  double scale = 0.4;

  ds::AttentionFuncOptions options() const {
    return ds::AttentionFuncOptions(in, out).num_heads(heads).scale(scale).cutoff(cutoff);
  }

  Tensors inputs(at::ScalarType type = at::kDouble, int64_t batch = 2) const {
    return {random_field(batch, key, out, type), random_field(batch, key, in, type),
            random_field(batch, value, in, type)};
  }

  Function ours() const {
    return [layer = cutoff ? ds::neighborhood_attention : ds::attention,
            options = options()](const Tensors& t) { return layer(t[0], t[1], t[2], options); };
  }

  // A masked softmax over all pairs, in the inputs' type.
  Function dense(const Tensor& dropout_factors = torch::ones({})) const {
    return dense_softmax_attention(dense_measure(in, out, cutoff), heads, scale, dropout_factors);
  }
};

std::vector<AttentionCall> attention_calls() {
  const Grid fine = Grid::equiangular(9, 18);
  const Grid coarse = Grid::legendre_gauss(5, 6);
  return {{fine, fine, 0.5},
          {fine, coarse, 0.6},
          {coarse, fine, 0.9},
          {Grid::lobatto(6, 12), fine, 0.8, 1, 1, 3},
          {fine, coarse, {}},
          {coarse, fine, {}, 3, 3, 12},
          {coarse, coarse, {}, 1, 1, 1},
          {fine, fine, 0.5, 2, 64, 128}};
}

TEST(Attention, MatchesTheOracle) {
  for (const AttentionCall& call : attention_calls()) {
    expect_same_function(call.ours(), call.dense(), call.inputs(), 1e-12);
    expect_same_function(call.ours(), call.dense(), call.inputs(at::kFloat), 3e-6);
  }
}

TEST(Attention, HalfTypesErrAtMostTwiceAsMuchAsPlainLibTorch) {
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    for (const AttentionCall& call : attention_calls()) {
      const Tensors t = call.inputs(type);
      const Tensor grad = random_field(2, call.value, call.out, type);
      const Tensors exact = with_gradients(call.dense(), in_float64(t), grad);
      const Tensors plain = with_gradients(call.dense(), t, grad);
      const Tensors actual = with_gradients(call.ours(), t, grad);
      for (size_t i = 0; i < 4; ++i) {
        EXPECT_EQ(actual[i].scalar_type(), type);
        EXPECT_TRUE(
            near(actual[i], exact[i], 2 * ((plain[i] - exact[i]).norm() / exact[i].norm()).item<double>()));
      }
    }
  }
}

void expect_as_exact_as_plain(const AttentionCall& call, const Function& ours, const Function& dense) {
  for (const auto& [type, mean, spread] : {std::tuple{at::kBFloat16, 10.0, 1.0},
                                           {at::kFloat, 280.0, 1.0},
                                           {at::kFloat, 0.0, 8.0},
                                           {at::kFloat, 5e4, 1e3}}) {
    SCOPED_TRACE(
        c10::str(type, ", ", mean, " ± ", spread, call.cutoff ? ", local, " : ", global, ", call.key));
    Tensors t = call.inputs(type);
    for (Tensor& field : t) field = field * spread + mean;
    if (mean > 0 && spread == 1) t[0] = call.inputs(type)[0];  // so that no key takes all the weight
    const Tensor grad = random_field(2, call.value, call.out, type);
    const Tensors exact = with_gradients(dense, in_float64(t), grad);
    const Tensors plain = with_gradients(dense, t, grad);
    const Tensors actual = with_gradients(ours, t, grad);
    for (size_t i = 1; i < 4; ++i) {
      // Where one key does, plain LibTorch is exact up to one rounding.
      const double rounding = 1e-7 * exact[i].norm().item<double>() + 1e-30;
      EXPECT_LE((actual[i] - exact[i]).norm().item<double>(),
                2 * std::max((plain[i] - exact[i]).norm().item<double>(), rounding))
          << i;
    }
  }
}

TEST(Attention, MatchesPlainLibTorchsAccuracyOnFieldsWithAMeanAndOnLargeScores) {
  const Grid fine = Grid::equiangular(9, 18);
  const Grid coarse = Grid::legendre_gauss(6, 12);
  for (const AttentionCall& call :
       {AttentionCall{fine, coarse, 0.8, 2, 8, 8}, AttentionCall{fine, coarse, {}, 2, 8, 8}})
    expect_as_exact_as_plain(call, call.ours(), call.dense());
}

TEST(CpuAttention, TheKernelForWideHeadsIsAsAccurate) {
  const AttentionCall call{Grid::equiangular(9, 18), Grid::legendre_gauss(6, 12), 0.8, 2, 64, 64, 0.14};
  expect_as_exact_as_plain(call, call.ours(), call.dense());
}

TEST(Attention, MatchesTheOracleAtLargeTiedScores) {
  for (AttentionCall call :
       {attention_calls()[0], attention_calls()[1], attention_calls()[4], attention_calls()[7]}) {
    for (const double scale : {0.4, -0.4}) {
      call.scale = scale;
      const Tensors t = call.inputs(at::kFloat);
      const auto at_level = [&](const Function& function, double level) -> Function {
        return [=](const Tensors& v) {
          return function({torch::full_like(t[0], level, v[0].options()),
                           torch::full_like(t[1], level, v[0].options()), v[0]});
        };
      };
      expect_same_function(at_level(call.ours(), 1e5), at_level(call.dense(), 0), {t[2]}, 3e-6);
    }
  }
}

TEST(Attention, ANanStaysInItsDisks) {
  for (const size_t i : {0, 1, 2, 7}) {
    const AttentionCall call = attention_calls()[i];
    const Tensor disks = dense_measure(call.in, call.out, call.cutoff).gt(0);
    const Tensors t = call.inputs(at::kFloat, 1);
    const Tensor grad = random_field(1, call.value, call.out, at::kFloat);
    const Tensors clean = with_gradients(call.ours(), t, grad);
    t[1][0][call.key - 2][2][3].fill_(NAN);
    const Tensors found = with_gradients(call.ours(), t, grad);
    const Tensor queries = disks.select(1, 2 * call.in.nlon() + 3).unsqueeze(0);
    const Tensor keys = (disks & queries.t()).any(0, /*keepdim=*/true);
    for (size_t n = 0; n < 4; ++n) {
      expect_spoiled_only_at(n < 2 ? queries : keys, found[n], clean[n], 3e-6);
      EXPECT_TRUE(near(found[n].slice(1, 0, 2), clean[n].slice(1, 0, 2), 3e-6));  // of the other head
    }
  }
}

TEST(Attention, ANeighborhoodThatCoversTheSphereIsGlobalAttention) {
  const AttentionCall global = attention_calls()[4];
  AttentionCall local = global;
  local.cutoff = 3.2;
  expect_same_function(local.ours(), global.ours(), local.inputs(), 1e-12);
}

TEST(Attention, ThreeOrdersOfDerivativesMatchFiniteDifferences) {
  for (const size_t i : {1, 2, 4})
    expect_derivatives(attention_calls()[i].ours(), attention_calls()[i].inputs(), 3);
}

TEST(Attention, SecondDerivativesOfSharedAndFrozenInputs) {
  const Grid grid = Grid::equiangular(3, 70);
  for (const AttentionCall& call :
       {AttentionCall{grid, grid, 1.6, 2, 4, 4}, AttentionCall{grid, grid, {}, 2, 4, 4}}) {
    const Tensors fixed = call.inputs();
    expect_derivatives([&](const Tensors& t) { return call.ours()({t[0], t[0], t[0]}); }, {fixed[0]}, 2);
    expect_derivatives([&](const Tensors& t) { return call.ours()({fixed[0], fixed[1], t[0]}); }, {fixed[2]},
                       2);
  }
}

TEST(Attention, CommutesWithARollInLongitude) {
  for (const AttentionCall& call : attention_calls()) {
    const Tensors t = call.inputs();
    const auto rolled = [](const Tensor& field) { return field.roll(field.size(3) / 3, 3); };
    EXPECT_TRUE(near(call.ours()({rolled(t[0]), rolled(t[1]), rolled(t[2])}), rolled(call.ours()(t)), 1e-13));
  }
}

TEST(Attention, ScoresOfTenThousandStayCorrect) {
  for (AttentionCall call : {attention_calls()[0], attention_calls()[4]}) {
    call.scale = 1;
    for (const double sign : {1, -1}) {
      // The first channel of each head adds ±1e4 to every score, and the others decide the weights.
      Tensors t = call.inputs();
      t[0].slice(1, 0, 6, 3).fill_(100 * sign);
      t[1].slice(1, 0, 6, 3).fill_(100);
      expect_same_function(call.ours(), call.dense(), t, 1e-9);
      // float32 resolves such a score to 1e-3.
      const Tensors single{t[0].to(at::kFloat), t[1].to(at::kFloat), t[2].to(at::kFloat)};
      EXPECT_TRUE(near(call.ours()(single), call.dense()(t), 1e-3));
      for (const Tensor& result : with_gradients(call.ours(), single, random_field(2, 4, call.out))) {
        EXPECT_TRUE(result.isfinite().all().item<bool>());
      }
    }
    // Scores spread over ±1e4 pick one key each.
    call.scale = 5e3;
    const Tensors t = call.inputs(at::kFloat);
    EXPECT_TRUE(near(call.ours()(t), call.dense()(in_float64(t)), 1e-4));
  }
}

TEST(Attention, RepeatsBitwise) {
  const AttentionCall call{Grid::equiangular(45, 90), Grid::equiangular(45, 90), 0.2, 2, 16, 16};
  const Tensors inputs = call.inputs(at::kFloat, 1);
  const Tensor grad = random_field(1, 16, call.out);
  const Tensors first = with_gradients(call.ours(), inputs, grad);
  for (int run = 0; run < 5; ++run) {
    const Tensors again = with_gradients(call.ours(), inputs, grad);
    for (size_t i = 0; i < 4; ++i) EXPECT_TRUE(again[i].equal(first[i]));
  }
}

TEST(Attention, AnEmptyBatchGivesEmptyResults) {
  const Grid grid = Grid::equiangular(5, 8);
  const Tensor input = random_field(0, 4, grid, at::kFloat).requires_grad_();
  ds::NeighborhoodAttention local(ds::AttentionOptions(4, grid, grid).qk_norm(true).learn_scale(true));
  ds::Attention global(ds::AttentionOptions(4, grid, grid).dropout(0.5).learn_scale(true));
  const Tensor output = global(local(input));
  output.sum().backward();
  EXPECT_EQ(output.sizes(), input.sizes());
  EXPECT_TRUE(local->q_weights.grad().equal(torch::zeros({4, 4, 1, 1})));
}

TEST(Attention, MemoryDoesNotGrowWithTheNeighborhood) {
  const Grid grid = Grid::equiangular(64, 128);
  const AttentionCall call{grid, grid, 1.5, 2, 8, 8};  // its scores would take 270 MB
  const Tensors inputs = call.inputs(at::kFloat, 1);
  EXPECT_LT(peak_memory_of([&] { with_gradients(call.ours(), inputs, inputs[0]); }), size_t{16} << 20);
}

TEST(GlobalAttention, HoldsNoSquareMatrixWithDropoutOrUnequalWidths) {
  const Grid grid = Grid::equiangular(128, 256);  // one matrix would take 4 GiB
  for (const double dropout : {0.0, 0.1}) {
    ds::Attention layer(ds::AttentionOptions(4, grid, grid).k_channels(2).dropout(dropout));
    const Tensor input = random_field(1, 4, grid, at::kFloat).requires_grad_();
    EXPECT_LT(peak_memory_of([&] { layer(input).sum().backward(); }), size_t{256} << 20) << dropout;
    EXPECT_TRUE(input.grad().isfinite().all().item<bool>());
  }
}

TEST(GlobalAttention, DropoutZeroesItsShareOfWeightsAndRescalesTheRest) {
  // One-hot values make the output the matrix of weights itself.
  const Grid grid = Grid::legendre_gauss(8, 16);
  const AttentionCall call{grid, grid, {}, 1, 3, 128};
  Tensors t = call.inputs();
  t[2] = torch::eye(128, at::kDouble).view({1, 128, 8, 16}).expand({2, 128, 8, 16});
  const Tensor dropped = ds::attention(t[0], t[1], t[2], call.options().dropout(0.25));
  const Tensor kept = (dropped != 0).to(at::kDouble);
  EXPECT_NEAR(kept.mean().item<double>(), 0.75, 0.01);
  EXPECT_FALSE(kept[0].equal(kept[1]));
  EXPECT_TRUE(near(dropped, call.dense()(t) * kept / 0.75, 1e-12));
  EXPECT_FALSE(ds::attention(t[0], t[1], t[2], call.options().dropout(0.25)).equal(dropped));
}

Function dropping(const AttentionCall& call) {
  return [call](const Tensors& t) {
    at::manual_seed(5);
    return ds::attention(t[0], t[1], t[2], call.options().dropout(0.25));
  };
}

// [sample][head][query][key], read from the output for one-hot values.
Tensor dropout_factors(const AttentionCall& call) {
  const int64_t keys = call.in.npoints();
  Tensors t = call.inputs();
  t[2] = torch::eye(keys, at::kDouble)
             .view({1, keys, call.in.nlat(), call.in.nlon()})
             .repeat({2, call.heads, 1, 1});
  return dropping(call)(t).ne(0).to(at::kDouble).flatten(2).unflatten(1, {call.heads, keys}).mT() / 0.75;
}

// A GPU's draw depends on the type and the widths, so those factors do not hold there.
TEST(CpuAttention, DropoutMatchesTheOracleOverSeveralBlocksAndThreads) {
  const int before = at::get_num_threads();
  for (const AttentionCall& call :
       {AttentionCall{Grid::legendre_gauss(9, 31), Grid::legendre_gauss(7, 15), {}, 3, 9, 51},
        AttentionCall{Grid::legendre_gauss(3, 5), Grid::legendre_gauss(21, 41), {}, 1, 17, 1}}) {
    const Function dense = call.dense(dropout_factors(call));
    for (const int threads : {1, 5}) {
      at::set_num_threads(threads);
      on_every_instruction_set([&] {
        expect_same_function(dropping(call), dense, call.inputs(), 1e-12);
        expect_same_function(dropping(call), dense, call.inputs(at::kFloat), 3e-6);
      });
    }
  }
  at::set_num_threads(before);
}

TEST(CpuAttention, DropoutMatchesPlainLibTorchsAccuracyOnFieldsWithAMeanAndOnLargeScores) {
  const AttentionCall call{Grid::legendre_gauss(9, 18), Grid::legendre_gauss(6, 12), {}, 2, 8, 8};
  expect_as_exact_as_plain(call, dropping(call), call.dense(dropout_factors(call)));
}

TEST(GlobalAttention, DerivativesSeeTheSameDropout) {
  const AttentionCall call = attention_calls()[4];
  expect_derivatives(dropping(call), call.inputs(), 2);
}

}  // namespace
