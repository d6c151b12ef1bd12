// The attention modules: their parameters, options and refusals.
#include "autocast.h"
#include "support.h"

#include <torch/nn/modules/container/sequential.h>

namespace {

using namespace support;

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
