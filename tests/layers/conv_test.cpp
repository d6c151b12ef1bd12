#include "autocast.h"
#include "dense.h"
#include "support.h"

#include <discosphere/bridge/bfloat16_product.h>
#include <discosphere/disco/plan.h>
#include <discosphere/disco/torch/operators.h>
#include <discosphere/support/scratch.h>

#include <ATen/record_function.h>
#include <torch/nn/modules/container/sequential.h>

namespace {

using namespace support;

struct Layer {
  oracle::Filter filter;
  int64_t in = 4;
  int64_t out = 6;
  int64_t groups = 2;
  ds::Algorithm algorithm = ds::Algorithm::Auto;

  ds::DiscoConvOptions options() const {
    return conv_options_for(filter, in, out, groups).algorithm(algorithm);
  }

  // Input, weight and bias.
  Tensors inputs(at::ScalarType type = at::kDouble, int64_t batch = 2) const {
    return {random_field(batch, in, filter.in, type),
            torch::randn({out, in / groups, options().basis().size()}, type), torch::randn({out}, type)};
  }

  Function ours() const {
    return [layer = filter.transposed ? ds::disco_conv_transpose : ds::disco_conv,
            options = options()](const Tensors& t) { return layer(t[0], t[1], t[2], options); };
  }

  Function dense() const { return dense_convolution(filter, groups); }
};

// Down, up and at a ratio that is not whole, in both centrings and by every algorithm. Input, output and
// weight all differ in shape.
std::vector<Layer> layers() {
  std::vector<Layer> all;
  const Grid fine = Grid::equiangular(9, 18);
  for (const Grid& other : {Grid::legendre_gauss(5, 6), Grid::lobatto(7, 12)}) {
    for (const auto algorithm : {ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
      all.push_back({.filter = {fine, other, "harmonic", {2, 3}, 0.7}, .algorithm = algorithm});
      all.push_back(
          {.filter = {other, fine, "zernike", {3}, 0.8, "support", "legacy", true}, .algorithm = algorithm});
    }
  }
  return all;
}

TEST(Conv, MatchesTheOracleInEveryType) {
  // Half types: one rounding of each result, which is at most 2⁻⁸ or 2⁻¹¹ of it.
  for (const auto& [type, tolerance] :
       {std::pair{at::kDouble, 1e-12}, {at::kFloat, 2e-6}, {at::kBFloat16, 0x1p-8}, {at::kHalf, 0x1p-11}}) {
    for (const Layer& layer : layers())
      expect_same_function(layer.ours(), layer.dense(), layer.inputs(type), tolerance);
  }
}

TEST(Conv, OddSizes) {
  const Grid fine = Grid::equiangular(41, 80);
  const Grid coarse = Grid::equiangular(21, 40);
  for (const Layer& layer : {Layer{{fine, coarse, "morlet", {2, 1}, 0.2}, 3, 5, 1},
                             Layer{{coarse, fine, "morlet", {2, 1}, 0.2, "mean", "legacy", true}, 5, 3, 1}}) {
    expect_same_function(layer.ours(), layer.dense(), layer.inputs(at::kFloat), 2e-6);
  }
}

TEST(Conv, GradientsAreAdjoints) {
  for (const Layer& layer : layers()) {
    Tensors inputs = layer.inputs();
    inputs[2].zero_();
    const Tensor grad = random_field(2, layer.out, layer.filter.out);
    const Tensors results = with_gradients(layer.ours(), inputs, grad);
    EXPECT_TRUE(near((results[1] * inputs[0]).sum(), (results[0] * grad).sum(), 1e-11));
    EXPECT_TRUE(near((results[2] * inputs[1]).sum(), (results[0] * grad).sum(), 1e-11));
  }
}

TEST(Conv, ThreeOrdersOfDerivativesMatchFiniteDifferences) {
  for (const Layer& layer : layers()) expect_derivatives(layer.ours(), layer.inputs(), 3);
}

TEST(Conv, SecondDerivativesWithOneArgumentFrozen) {
  const Layer layer = layers()[1];
  const Tensors fixed = layer.inputs();
  expect_derivatives([&](const Tensors& t) { return layer.ours()({t[0], fixed[1], fixed[2]}); }, {fixed[0]},
                     2);
  expect_derivatives([&](const Tensors& t) { return layer.ours()({fixed[0], t[0], fixed[2]}); }, {fixed[1]},
                     2);
}

TEST(Conv, CommutesWithARollInLongitude) {
  for (const Layer& layer : layers()) {
    Tensors inputs = layer.inputs();
    const Tensor expected = layer.ours()(inputs).roll(layer.filter.out.nlon() / 3, 3);
    inputs[0] = inputs[0].roll(layer.filter.in.nlon() / 3, 3);
    EXPECT_TRUE(near(layer.ours()(inputs), expected, 1e-13));
  }
}

TEST(Conv, RepeatsBitwise) {
  const Grid grid = Grid::equiangular(45, 90);
  for (const Layer& layer : {Layer{{grid, grid, "morlet", {3}, 0.2}, 40, 24, 1},
                             Layer{{grid, grid, "morlet", {3}, 0.2}, 6, 3, 3}}) {
    const Tensors inputs = layer.inputs(at::kFloat);
    const Tensor grad = random_field(2, layer.out, grid);
    const Tensors first = with_gradients(layer.ours(), inputs, grad);
    for (int run = 0; run < 5; ++run) {
      const Tensors again = with_gradients(layer.ours(), inputs, grad);
      for (size_t i = 0; i < first.size(); ++i) EXPECT_TRUE(again[i].equal(first[i]));
    }
  }
}

TEST(Conv, AnEmptyBatchGivesEmptyResultsAndZeroGradients) {
  const Layer layer = layers()[0];
  const Tensors results =
      with_gradients(layer.ours(), layer.inputs(at::kFloat, 0), random_field(0, 6, layer.filter.out));
  EXPECT_EQ(results[0].sizes(), at::IntArrayRef({0, 6, 5, 6}));
  EXPECT_EQ(results[1].sizes(), at::IntArrayRef({0, 4, 9, 18}));
  EXPECT_TRUE(results[2].equal(torch::zeros({6, 2, 6})));
}

TEST(Conv, StridedAndUnalignedInputsGiveChannelsLastOutputs) {
  const Layer layer = layers()[0];
  Tensors inputs = layer.inputs(at::kFloat);
  inputs[1] = torch::randn({6, 2, 6}).permute({2, 1, 0});
  inputs[2] = torch::randn({12}).slice(0, 0, 12, 2);
  for (const Tensor& input :
       {torch::randn({2, 4, 18, 18}).slice(2, 0, 18, 2), torch::randn({1, 4, 9, 1}).expand({2, 4, 9, 18}),
        torch::randn({2 * 9 * 18 * 4 + 1}).slice(0, 1).view({2, 9, 18, 4}).permute({0, 3, 1, 2})}) {
    inputs[0] = input;
    expect_same_function(layer.ours(), layer.dense(), inputs, 2e-6);
    EXPECT_TRUE(layer.ours()(inputs).is_contiguous(at::MemoryFormat::ChannelsLast));
  }
}

TEST(Conv, OnlyTheGradientsThatAreNeededAreComputed) {
  static std::vector<std::pair<bool, bool>> calls;  // (for the input, for the weight)
  const auto watch = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (call.name() == std::string("discosphere::disco_conv_backward")) {
      calls.emplace_back(!call.inputs()[2].isNone(), !call.inputs()[1].isNone());
    }
    return nullptr;
  };
  const auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(watch).needsInputs(true));
  const Layer layer = layers()[0];
  Tensors inputs = layer.inputs();
  for (Tensor& input : inputs) input.requires_grad_();
  for (size_t wanted = 0; wanted < 3; ++wanted) {
    calls.clear();
    torch::autograd::grad({layer.ours()(inputs).sum()}, {inputs[wanted]});
    EXPECT_EQ(calls.empty(), wanted == 2);
    for (const auto& call : calls) EXPECT_EQ(call, std::pair(wanted == 0, wanted == 1));
  }
  at::removeCallback(handle);
}

TEST(Conv, AStepHoldsNothingKTimesTheInput) {
  const Grid grid = Grid::equiangular(180, 360);
  ds::DiscoConv conv(
      ds::DiscoConvOptions(128, 128, grid, grid).basis(ds::FilterBasis::harmonic(3, 3)).cutoff(0.03));
  const Tensor input = torch::randn({1, 180, 360, 128}).permute({0, 3, 1, 2}).requires_grad_();
  ds::clear_cache();
  ds::detail::take_scratch_peak();
  const size_t peak = peak_memory_of([&] { conv(input).backward(input.detach()); });
  EXPECT_GE(peak, 2 * input.nbytes());  // the output and the input's gradient
  EXPECT_LT(peak, 2 * input.nbytes() + (size_t{64} << 20));
  EXPECT_LT(ds::detail::take_scratch_peak(), size_t{64} << 20);
}

TEST(Conv, ANanOrAnInfinityStaysInItsDisks) {
  for (const Layer& layer : layers()) {
    const auto& [in, out] = std::tie(layer.filter.in, layer.filter.out);
    const Tensor disks = dense_measure(in, out, layer.filter.cutoff).gt(0);
    const Tensors inputs = layer.inputs(at::kFloat);
    const Tensor grad = random_field(2, layer.out, out, at::kFloat);
    const Tensors clean = with_gradients(layer.ours(), inputs, grad);
    const auto in_first_sample = [](const Tensor& points) {
      return torch::stack({points, torch::zeros_like(points)});
    };
    for (const double bad : {NAN, INFINITY}) {
      inputs[0][0][1][2][3].fill_(bad);
      grad[0][0][3][5].fill_(bad);
      const Tensors found = with_gradients(layer.ours(), inputs, grad);
      expect_spoiled_only_at(in_first_sample(disks.select(1, 2 * in.nlon() + 3)), found[0], clean[0], 2e-6);
      expect_spoiled_only_at(in_first_sample(disks[3 * out.nlon() + 5]), found[1], clean[1], 2e-6);
      EXPECT_FALSE(found[2].slice(0, 0, 3).select(1, 1).isfinite().any().item<bool>());
      EXPECT_TRUE(near(found[2].slice(0, 3), clean[2].slice(0, 3), 2e-6));  // the other group
    }
  }
}

TEST(Conv, ANanInNoDiskChangesNothing) {
  const Grid many = Grid::equiangular(9, 18);
  for (const Grid& out : {Grid::legendre_gauss(3, 6), Grid::from_rings({0.7, 0.8}, {1, 1}, 90)}) {
    for (const auto algorithm : {ds::Algorithm::Direct, ds::Algorithm::Spectral}) {
      const Layer layer{.filter = {many, out, "zernike", {2}, 0.3},
                        .in = 20,
                        .out = 20,
                        .groups = 1,
                        .algorithm = algorithm};
      const Tensor outside = dense_measure(many, out, 0.3).view({-1, 9, 18}).sum(0).eq(0);
      ASSERT_TRUE(outside.any().item<bool>());
      const Function spoiled = [&](const Tensors& t) {
        return layer.ours()({t[0] + torch::zeros_like(t[0]).masked_fill(outside, NAN), t[1], t[2]});
      };
      expect_same_function(spoiled, layer.dense(), layer.inputs(at::kFloat), 2e-6);
    }
  }
}

TEST(Conv, OutputsAndGradientsHaveTheFormatsAskedFor) {
  const Layer layer = layers()[0];
  for (const auto given : {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast}) {
    Tensors t = layer.inputs();
    t[0] = t[0].contiguous(given);
    t[1] = t[1].mT().contiguous().mT();
    for (const auto asked :
         {at::MemoryFormat::Contiguous, at::MemoryFormat::ChannelsLast, at::MemoryFormat::Preserve}) {
      const Tensors found = with_gradients(
          [&](const Tensors& x) {
            return ds::disco_conv(x[0], x[1], x[2], layer.options().memory_format(asked));
          },
          t, random_field(2, layer.out, layer.filter.out));
      EXPECT_TRUE(found[0].is_contiguous(asked == at::MemoryFormat::Preserve ? given : asked));
      for (size_t i = 0; i < t.size(); ++i) EXPECT_EQ(found[i + 1].strides(), t[i].strides());
    }
  }
}

TEST(Conv, AutocastRunsInTheLowerPrecisionAndKeepsGradientTypes) {
  const Layer layer = layers()[0];
  const Tensors inputs = layer.inputs(at::kFloat);
  const Tensor grad = random_field(2, 6, layer.filter.out);
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    const Tensors expected =
        with_gradients(layer.ours(), {inputs[0].to(type), inputs[1].to(type), inputs[2].to(type)}, grad);
    const Autocast autocast(type);
    const Tensors actual = with_gradients(layer.ours(), inputs, grad);
    EXPECT_EQ(actual[0].scalar_type(), type);
    EXPECT_TRUE(actual[0].equal(expected[0]));
    for (size_t i = 1; i < 4; ++i) EXPECT_TRUE(actual[i].equal(expected[i].to(at::kFloat)));
  }
}

void expect_a_wide_bfloat16_layer_to_match_the_oracle() {
  const Grid grid = Grid::legendre_gauss(6, 17);
  const Layer layer{{grid, grid, "morlet", {3, 3}, 0.9}, 131, 150, 1, ds::Algorithm::Direct};
  expect_same_function(layer.ours(), layer.dense(), layer.inputs(at::kBFloat16), 0x1p-7);
}

TEST(CpuConv, AWideBFloat16LayerMatchesTheOracleOnTheProcessorsMatrixInstructions) {
  if (ds::detail::processors_bfloat16_product() == nullptr)
    GTEST_SKIP() << "the processor has no AMX or AVX512-BF16";
  on_every_instruction_set(expect_a_wide_bfloat16_layer_to_match_the_oracle);
}

TEST(CpuConv, AWideBFloat16LayerMatchesTheOracleWithoutOneDnn) {
  at::globalContext().setUserEnabledMkldnn(false);
  EXPECT_EQ(ds::detail::processors_bfloat16_product(), nullptr);
  expect_a_wide_bfloat16_layer_to_match_the_oracle();
  at::globalContext().setUserEnabledMkldnn(true);
}

TEST(CpuConv, SubnormalInputsCountAsZero) {
  for (const Layer& layer : layers()) {
    Tensors t = layer.inputs(at::kFloat);
    t[1] *= 1e10;
    const Tensor tiny = torch::full_like(t[0], 1e-40);
    EXPECT_FALSE(layer.ours()({tiny, t[1], t[2] * 0}).any().item<bool>());
    EXPECT_TRUE((tiny * 2).all().item<bool>());  // but not for the caller
  }
}

TEST(CpuConv, AWideBFloat16LayerPrintsTheScheduleThatItRuns) {
  if (ds::detail::processors_bfloat16_product() == nullptr)
    GTEST_SKIP() << "the processor has no AMX or AVX512-BF16";
  const Grid grid = Grid::equiangular(49, 96);
  ds::DiscoConv conv(ds::DiscoConvOptions(128, 128, grid, grid).cutoff(0.4));
  const std::string in_float32 = printed(conv);
  conv->to(at::kBFloat16);
  EXPECT_NE(printed(conv), in_float32);  // cheaper mixing moves rings to the direct kernel
  at::globalContext().setUserEnabledMkldnn(false);
  EXPECT_EQ(printed(conv), in_float32);
  at::globalContext().setUserEnabledMkldnn(true);
}

TEST(ConvModule, CastingLeavesTheTableExact) {
  const Layer layer = layers()[0];
  ds::DiscoConv conv(layer.options());
  conv->to(at::kBFloat16);
  conv->to(at::kDouble);
  const Tensor input = layer.inputs()[0];
  EXPECT_TRUE(conv->buffers().empty());
  EXPECT_TRUE(near(conv(input), layer.dense()({input, conv->weight, conv->bias}), 1e-12));
}

TEST(ConvModule, BehavesLikeTorchsOwn) {
  const Grid fine = Grid::equiangular(9, 16);
  const Grid coarse = Grid::legendre_gauss(4, 8);
  const ds::DiscoConv down(
      ds::DiscoConvOptions(30, 40, fine, coarse).basis(ds::FilterBasis::morlet(3, 3)).groups(2));
  const ds::DiscoConvTranspose up(ds::DiscoConvOptions(40, 2, coarse, fine).bias(false));
  torch::nn::Sequential net(down, up);
  EXPECT_EQ(net->named_parameters().keys(), (std::vector<std::string>{"0.weight", "0.bias", "1.weight"}));
  EXPECT_NEAR(down->weight.std().item<double>(), 1 / std::sqrt(9 * 15), 0.005);
  EXPECT_EQ(down->cutoff(), up->cutoff());
  EXPECT_TRUE(printed(down).starts_with(
      "discosphere::DiscoConv(30, 40, equiangular(9, 16) -> legendre-gauss(4, 8), basis=morlet(3, 3)"));

  const Tensor input = random_field(1, 30, fine, at::kFloat);
  const Tensor expected = net->forward(input);
  const auto copy = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(net->clone());
  down->weight.detach().zero_();
  EXPECT_TRUE(copy->forward(input).equal(expected));
}

TEST(ConvModule, AUserBasisTrainsAfterItsLayerIsGone) {
  const Layer layer{{Grid::equiangular(7, 12), Grid::equiangular(7, 12), "zernike", {1}, 0.6}};
  const auto flat = [&](const Tensors& t) {
    const auto basis =
        ds::FilterBasis::custom(1, [](double, double, std::span<double> values) { values[0] = 7; });
    Tensor output = ds::disco_conv(t[0], t[1], t[2], layer.options().basis(basis));
    ds::clear_cache();
    return output;
  };
  expect_same_function(flat, layer.dense(), layer.inputs(), 1e-12);
}

TEST(Conv, BadArgumentsAreRefused) {
  const Layer layer = layers()[0];
  ds::DiscoConv conv(layer.options());
  EXPECT_REFUSED(conv(torch::zeros({1, 4, 18, 9})), "[1, 4, 18, 9]", "(batch, channels, 9, 18)");
  EXPECT_REFUSED(conv(torch::zeros({4, 9, 18})), "[4, 9, 18]", "(batch, channels, 9, 18)");
  EXPECT_REFUSED(conv(torch::zeros({1, 5, 9, 18})), "5 channels", "expected 4");
  EXPECT_REFUSED(conv(torch::zeros({1, 4, 9, 18}, at::kLong)), "Long", "float32");
  EXPECT_REFUSED(conv(torch::zeros({1, 4, 9, 18}, at::kDouble)), "Float", "Double", "cast");
  EXPECT_REFUSED(conv(torch::zeros({1, 4, 9, 18}, at::kMeta)), "cpu", "meta", "one device");
  EXPECT_REFUSED(conv(Tensor()), "input is undefined");
  EXPECT_REFUSED(ds::DiscoConv(layer.options().groups(3)), "groups is 3", "in_channels (4)");
  EXPECT_REFUSED(ds::DiscoConv(layer.options().groups(0)), "groups is 0");
  EXPECT_REFUSED(ds::DiscoConv(layer.options().in_channels(0)), "in_channels is 0");
  for (const double cutoff : {0.0, -1.0, double(NAN), double(INFINITY)}) {
    EXPECT_REFUSED(ds::DiscoConv(layer.options().cutoff(cutoff)), "theta_cutoff is", "positive");
  }
  const Tensors t = layer.inputs();
  EXPECT_REFUSED(layer.ours()({t[0], t[1].slice(2, 1), t[2]}), "weight has shape [6, 2, 5]", "[6, 2, 6]");
  EXPECT_REFUSED(layer.ours()({t[0], t[1], t[2].slice(0, 1)}), "bias has shape [5]", "(6)");
}

TEST(Conv, OperatorsRefuseInconsistentArguments) {
  const Grid grid = Grid::equiangular(4, 6);
  const auto options = ds::detail::resolve_stencil_options(grid, grid, ds::FilterBasis::zernike(2), {}, {},
                                                           {}, ds::kDefaultConvention, false);
  const std::string spec = ds::detail::ConvPlan::of(options)->json;
  const Tensor x = torch::zeros({2, 4, 4, 6});
  const Tensor w = torch::zeros({4, 4, 3});
  EXPECT_REFUSED(ds::detail::conv_operator(x, w, {}, "{}", {}, 1, "auto"), "spec");
  EXPECT_REFUSED(ds::detail::conv_operator(x, w, {}, spec, {}, 1, "fast"), "\"fast\"", "spectral");
  EXPECT_REFUSED(ds::detail::conv_operator(x, w, {}, spec, {}, 0, "auto"), "groups is 0");
  EXPECT_REFUSED(ds::detail::conv_backward_operator(x, x.slice(0, 1), w, spec, {}, 1, "auto"), "batch of 1");
  EXPECT_REFUSED(ds::detail::conv_backward_operator(x, x.slice(1, 1), w, spec, {}, 1, "auto"), "3 channels");
  EXPECT_REFUSED(ds::detail::conv_backward_operator(x.slice(1, 1), x, w, spec, {}, 1, "auto"), "3 channels");
}

}  // namespace
