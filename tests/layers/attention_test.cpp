#include "autocast.h"
#include "dense.h"
#include "support.h"

#include <ATen/Parallel.h>
#include <torch/nn/modules/container/sequential.h>

namespace {

using namespace support;

struct Core {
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

std::vector<Core> cores() {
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
  for (const Core& core : cores()) {
    expect_same_function(core.ours(), core.dense(), core.inputs(), 1e-12);
    expect_same_function(core.ours(), core.dense(), core.inputs(at::kFloat), 3e-6);
  }
}

TEST(Attention, HalfTypesErrAtMostTwiceAsMuchAsPlainLibTorch) {
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    for (const Core& core : cores()) {
      const Tensors t = core.inputs(type);
      const Tensor grad = random_field(2, core.value, core.out, type);
      const Tensors exact = with_gradients(core.dense(), in_float64(t), grad);
      const Tensors plain = with_gradients(core.dense(), t, grad);
      const Tensors actual = with_gradients(core.ours(), t, grad);
      for (size_t i = 0; i < 4; ++i) {
        EXPECT_EQ(actual[i].scalar_type(), type);
        EXPECT_TRUE(
            near(actual[i], exact[i], 2 * ((plain[i] - exact[i]).norm() / exact[i].norm()).item<double>()));
      }
    }
  }
}

void expect_as_exact_as_plain(const Core& core, const Function& ours, const Function& dense) {
  for (const auto& [type, mean, spread] : {std::tuple{at::kBFloat16, 10.0, 1.0},
                                           {at::kFloat, 280.0, 1.0},
                                           {at::kFloat, 0.0, 8.0},
                                           {at::kFloat, 5e4, 1e3}}) {
    SCOPED_TRACE(
        c10::str(type, ", ", mean, " ± ", spread, core.cutoff ? ", local, " : ", global, ", core.key));
    Tensors t = core.inputs(type);
    for (Tensor& field : t) field = field * spread + mean;
    if (mean > 0 && spread == 1) t[0] = core.inputs(type)[0];  // so that no key takes all the weight
    const Tensor grad = random_field(2, core.value, core.out, type);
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
  for (const Core& core : {Core{fine, coarse, 0.8, 2, 8, 8}, Core{fine, coarse, {}, 2, 8, 8}})
    expect_as_exact_as_plain(core, core.ours(), core.dense());
}

TEST(CpuAttention, TheKernelForWideHeadsIsAsAccurate) {
  const Core core{Grid::equiangular(9, 18), Grid::legendre_gauss(6, 12), 0.8, 2, 64, 64, 0.14};
  expect_as_exact_as_plain(core, core.ours(), core.dense());
}

TEST(Attention, MatchesTheOracleAtLargeTiedScores) {
  for (Core core : {cores()[0], cores()[1], cores()[4], cores()[7]}) {
    for (const double scale : {0.4, -0.4}) {
      core.scale = scale;
      const Tensors t = core.inputs(at::kFloat);
      const auto at_level = [&](const Function& function, double level) -> Function {
        return [=](const Tensors& v) {
          return function({torch::full_like(t[0], level, v[0].options()),
                           torch::full_like(t[1], level, v[0].options()), v[0]});
        };
      };
      expect_same_function(at_level(core.ours(), 1e5), at_level(core.dense(), 0), {t[2]}, 3e-6);
    }
  }
}

TEST(Attention, ANanStaysInItsDisks) {
  for (const size_t i : {0, 1, 2, 7}) {
    const Core core = cores()[i];
    const Tensor disks = dense_measure(core.in, core.out, core.cutoff).gt(0);
    const Tensors t = core.inputs(at::kFloat, 1);
    const Tensor grad = random_field(1, core.value, core.out, at::kFloat);
    const Tensors clean = with_gradients(core.ours(), t, grad);
    t[1][0][core.key - 2][2][3].fill_(NAN);
    const Tensors found = with_gradients(core.ours(), t, grad);
    const Tensor queries = disks.select(1, 2 * core.in.nlon() + 3).unsqueeze(0);
    const Tensor keys = (disks & queries.t()).any(0, /*keepdim=*/true);
    for (size_t n = 0; n < 4; ++n) {
      expect_spoiled_only_at(n < 2 ? queries : keys, found[n], clean[n], 3e-6);
      EXPECT_TRUE(near(found[n].slice(1, 0, 2), clean[n].slice(1, 0, 2), 3e-6));  // of the other head
    }
  }
}

TEST(AttentionModule, PreservesItsQuerysFormat) {
  const Grid grid = Grid::equiangular(5, 6);
  ds::NeighborhoodAttention layer(
      ds::AttentionOptions(4, grid, grid).memory_format(at::MemoryFormat::Preserve));
  for (const auto given : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast}) {
    const Tensor x = random_field(1, 4, grid, at::kFloat).contiguous(given);
    for (const Tensor& found : with_gradients([&](const Tensors& t) { return layer(t[0]); }, {x}, x))
      EXPECT_EQ(found.strides(), x.strides());
  }
}

TEST(Attention, ANeighborhoodThatCoversTheSphereIsGlobalAttention) {
  const Core global = cores()[4];
  Core local = global;
  local.cutoff = 3.2;
  expect_same_function(local.ours(), global.ours(), local.inputs(), 1e-12);
}

TEST(Attention, ThreeOrdersOfDerivativesMatchFiniteDifferences) {
  for (const size_t i : {1, 2, 4}) expect_derivatives(cores()[i].ours(), cores()[i].inputs(), 3);
}

TEST(Attention, SecondDerivativesOfSharedAndFrozenInputs) {
  const Grid grid = Grid::equiangular(3, 70);
  for (const Core& core : {Core{grid, grid, 1.6, 2, 4, 4}, Core{grid, grid, {}, 2, 4, 4}}) {
    const Tensors fixed = core.inputs();
    expect_derivatives([&](const Tensors& t) { return core.ours()({t[0], t[0], t[0]}); }, {fixed[0]}, 2);
    expect_derivatives([&](const Tensors& t) { return core.ours()({fixed[0], fixed[1], t[0]}); }, {fixed[2]},
                       2);
  }
}

TEST(Attention, CommutesWithARollInLongitude) {
  for (const Core& core : cores()) {
    const Tensors t = core.inputs();
    const auto rolled = [](const Tensor& field) { return field.roll(field.size(3) / 3, 3); };
    EXPECT_TRUE(near(core.ours()({rolled(t[0]), rolled(t[1]), rolled(t[2])}), rolled(core.ours()(t)), 1e-13));
  }
}

TEST(Attention, ScoresOfTenThousandStayCorrect) {
  for (Core core : {cores()[0], cores()[4]}) {
    core.scale = 1;
    for (const double sign : {1, -1}) {
      // The first channel of each head adds ±1e4 to every score, and the others decide the weights.
      Tensors t = core.inputs();
      t[0].slice(1, 0, 6, 3).fill_(100 * sign);
      t[1].slice(1, 0, 6, 3).fill_(100);
      expect_same_function(core.ours(), core.dense(), t, 1e-9);
      // float32 resolves such a score to 1e-3.
      const Tensors single{t[0].to(at::kFloat), t[1].to(at::kFloat), t[2].to(at::kFloat)};
      EXPECT_TRUE(near(core.ours()(single), core.dense()(t), 1e-3));
      for (const Tensor& result : with_gradients(core.ours(), single, random_field(2, 4, core.out))) {
        EXPECT_TRUE(result.isfinite().all().item<bool>());
      }
    }
    // Scores spread over ±1e4 pick one key each.
    core.scale = 5e3;
    const Tensors t = core.inputs(at::kFloat);
    EXPECT_TRUE(near(core.ours()(t), core.dense()(in_float64(t)), 1e-4));
  }
}

TEST(Attention, RepeatsBitwise) {
  const Core core{Grid::equiangular(45, 90), Grid::equiangular(45, 90), 0.2, 2, 16, 16};
  const Tensors inputs = core.inputs(at::kFloat, 1);
  const Tensor grad = random_field(1, 16, core.out);
  const Tensors first = with_gradients(core.ours(), inputs, grad);
  for (int run = 0; run < 5; ++run) {
    const Tensors again = with_gradients(core.ours(), inputs, grad);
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
  const Core core{grid, grid, 1.5, 2, 8, 8};  // its scores would take 270 MB
  const Tensors inputs = core.inputs(at::kFloat, 1);
  EXPECT_LT(peak_memory_of([&] { with_gradients(core.ours(), inputs, inputs[0]); }), size_t{16} << 20);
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
  const Core core{grid, grid, {}, 1, 3, 128};
  Tensors t = core.inputs();
  t[2] = torch::eye(128, at::kDouble).view({1, 128, 8, 16}).expand({2, 128, 8, 16});
  const Tensor dropped = ds::attention(t[0], t[1], t[2], core.options().dropout(0.25));
  const Tensor kept = (dropped != 0).to(at::kDouble);
  EXPECT_NEAR(kept.mean().item<double>(), 0.75, 0.01);
  EXPECT_FALSE(kept[0].equal(kept[1]));
  EXPECT_TRUE(near(dropped, core.dense()(t) * kept / 0.75, 1e-12));
  EXPECT_FALSE(ds::attention(t[0], t[1], t[2], core.options().dropout(0.25)).equal(dropped));
}

Function dropping(const Core& core) {
  return [core](const Tensors& t) {
    at::manual_seed(5);
    return ds::attention(t[0], t[1], t[2], core.options().dropout(0.25));
  };
}

// [sample][head][query][key], read from the output for one-hot values.
Tensor dropout_factors(const Core& core) {
  const int64_t keys = core.in.npoints();
  Tensors t = core.inputs();
  t[2] = torch::eye(keys, at::kDouble)
             .view({1, keys, core.in.nlat(), core.in.nlon()})
             .repeat({2, core.heads, 1, 1});
  return dropping(core)(t).ne(0).to(at::kDouble).flatten(2).unflatten(1, {core.heads, keys}).mT() / 0.75;
}

// A GPU's draw depends on the type and the widths, so those factors do not hold there.
TEST(CpuAttention, DropoutMatchesTheOracleOverSeveralBlocksAndThreads) {
  const int before = at::get_num_threads();
  for (const Core& core : {Core{Grid::legendre_gauss(9, 31), Grid::legendre_gauss(7, 15), {}, 3, 9, 51},
                           Core{Grid::legendre_gauss(3, 5), Grid::legendre_gauss(21, 41), {}, 1, 17, 1}}) {
    const Function dense = core.dense(dropout_factors(core));
    for (const int threads : {1, 5}) {
      at::set_num_threads(threads);
      on_every_instruction_set([&] {
        expect_same_function(dropping(core), dense, core.inputs(), 1e-12);
        expect_same_function(dropping(core), dense, core.inputs(at::kFloat), 3e-6);
      });
    }
  }
  at::set_num_threads(before);
}

TEST(CpuAttention, DropoutMatchesPlainLibTorchsAccuracyOnFieldsWithAMeanAndOnLargeScores) {
  const Core core{Grid::legendre_gauss(9, 18), Grid::legendre_gauss(6, 12), {}, 2, 8, 8};
  expect_as_exact_as_plain(core, dropping(core), core.dense(dropout_factors(core)));
}

TEST(GlobalAttention, DerivativesSeeTheSameDropout) {
  const Core core = cores()[4];
  expect_derivatives(dropping(core), core.inputs(), 2);
}

TEST(AttentionModule, DropoutActsInTrainingOnly) {
  const Grid grid = Grid::equiangular(5, 8);
  ds::Attention layer(ds::AttentionOptions(4, grid, grid).dropout(0.5));
  const Tensor input = random_field(1, 4, grid, at::kFloat);
  EXPECT_FALSE(layer(input).equal(layer(input)));
  layer->eval();
  const Tensor evaluated = layer(input);
  layer->train();
  layer->options.dropout(0);
  EXPECT_TRUE(evaluated.equal(layer(input)));
}

template <class Layer>
void check_learned_scale(ds::Convention convention) {
  const Grid grid = Grid::equiangular(5, 8);
  const auto options = ds::AttentionOptions(4, grid, grid)
                           .num_heads(2)
                           .k_channels(6)
                           .scale(0.7)
                           .qk_norm(true)
                           .convention(convention);
  at::manual_seed(2);
  Layer fixed(options);
  at::manual_seed(2);
  Layer learned(ds::AttentionOptions(options).learn_scale(true));
  const Tensor input = random_field(2, 4, grid);
  for (Layer layer : {fixed, learned}) {
    layer->to(at::kDouble);
    layer->q_bias.detach().fill_(0.3);
  }
  EXPECT_TRUE(near(learned(input), fixed(input), 1e-7));  // the parameter started in float32
  const auto whole = [&](const Tensors& t) {
    std::tie(learned->scale, learned->q_weights, learned->v_bias, learned->k_norm_weights) =
        std::tie(t[1], t[2], t[3], t[4]);
    return learned(t[0]);
  };
  expect_derivatives(
      whole, {input, learned->scale, learned->q_weights, learned->v_bias, learned->k_norm_weights}, 2);
}

TEST(AttentionModule, ALearnedScaleStartsAsTheFixedOneAndTheWholeLayerIsTwiceDifferentiable) {
  check_learned_scale<ds::NeighborhoodAttention>(ds::kDefaultConvention);
  check_learned_scale<ds::NeighborhoodAttention>(ds::Convention::TorchHarmonics_0_8_0);
  check_learned_scale<ds::Attention>(ds::kDefaultConvention);
}

TEST(AttentionModule, BehavesLikeTorchsOwnAlsoUnderAutocast) {
  const Grid grid = Grid::equiangular(9, 16);
  const ds::NeighborhoodAttention local(ds::AttentionOptions(8, grid, grid).num_heads(2).qk_norm(true));
  torch::nn::Sequential net(local,
                            ds::Attention(ds::AttentionOptions(8, grid, grid).out_channels(3).bias(false)));
  EXPECT_EQ(net->parameters().size(), 14U);
  EXPECT_DOUBLE_EQ(local->cutoff(), std::acos(-1) / 8);
  EXPECT_TRUE(printed(local).starts_with("discosphere::NeighborhoodAttention(8, equiangular(9, 16) ->"));

  const Tensor input = random_field(2, 8, grid, at::kFloat);
  const Tensor expected = net->forward(input);
  EXPECT_TRUE(expected.is_contiguous(at::MemoryFormat::ChannelsLast));
  EXPECT_TRUE(
      std::dynamic_pointer_cast<torch::nn::SequentialImpl>(net->clone())->forward(input).equal(expected));

  const Autocast autocast(at::kBFloat16);
  const Tensor low = net->forward(input);
  EXPECT_EQ(low.scalar_type(), at::kBFloat16);
  EXPECT_TRUE(near(low, expected, 8 * 0x1p-8));  // eight projections round their operands
  low.sum().backward();
  EXPECT_EQ(local->q_weights.grad().scalar_type(), at::kFloat);
}

TEST(AttentionModule, ACutoffThatLeavesAPointAloneIsRefusedWithTheSmallestThatWorks) {
  const auto options = [](double cutoff) {
    return ds::AttentionOptions(2, Grid::legendre_gauss(4, 7), Grid::equiangular(9, 12)).cutoff(cutoff);
  };
  try {
    const ds::NeighborhoodAttention layer(options(0.1));
    FAIL();
  } catch (const std::invalid_argument& error) {
    const std::string message = error.what();
    const double smallest = std::stod(message.substr(message.rfind(' ')));
    EXPECT_NO_THROW(ds::NeighborhoodAttention(options(smallest)));
    EXPECT_REFUSED(ds::NeighborhoodAttention(options(smallest * 0.999)), "no neighbour");
  }
}

TEST(AttentionModule, BadArgumentsAreRefused) {
  const Grid fine = Grid::equiangular(9, 16);
  const Grid coarse = Grid::equiangular(5, 8);
  const auto options = [&] { return ds::AttentionOptions(4, fine, coarse); };
  EXPECT_REFUSED(ds::NeighborhoodAttention(options().num_heads(3)), "num_heads is 3", "k_channels (4)");
  EXPECT_REFUSED(ds::NeighborhoodAttention(options().cutoff(NAN)), "theta_cutoff");
  EXPECT_REFUSED(ds::NeighborhoodAttention(options().dropout(0.1)), "dropout is 0.1");
  EXPECT_REFUSED(ds::NeighborhoodAttention(options().convention(ds::Convention::TorchHarmonics_0_9_0)),
                 "off centre");
  EXPECT_REFUSED(ds::Attention(options().dropout(1.5)), "drop_rate is 1.5");
  EXPECT_REFUSED(ds::Attention(options().cutoff(1)), "cutoff is 1");
  EXPECT_REFUSED(ds::Attention(options().scale(INFINITY)), "scale is inf");

  ds::NeighborhoodAttention layer(options());
  const Tensor query = torch::zeros({2, 4, 5, 8});
  const Tensor source = torch::zeros({2, 4, 9, 16});
  EXPECT_REFUSED(layer(query), "key (by default the query)", "9, 16");
  EXPECT_REFUSED(layer(query, source.slice(0, 1), source), "batches of 2, 1 and 2");
  EXPECT_REFUSED(layer(query, source, source.slice(1, 1)), "value has 3 channels");
  EXPECT_REFUSED(layer(query.to(at::kDouble), source, source), "Double");
}

}  // namespace
