// The GPU's global attention against a dense softmax in float64.
#include "../layers/dense.h"
#include "fields.h"

#include <discosphere/attention/cuda/global.h>
#include <discosphere/attention/torch/random_state.h>

namespace {

using namespace support;

constexpr std::array kFusedTypes{at::kFloat, at::kBFloat16, at::kHalf};

struct Global {
  Grid in;
  Grid out;
  int64_t heads;
  int64_t key;  // per head
  int64_t value;
  double scale = 0.37;
  double dropout = 0;

  Tensors inputs(at::ScalarType type, int64_t batch = 2) const {
    return {random_field(batch, heads * key, out, type), random_field(batch, heads * key, in, type),
            random_field(batch, heads * value, in, type)};
  }

  // With these, the first channels of each head's output are its weights.
  Tensors revealing_inputs(at::ScalarType type, int64_t batch = 2) const {
    Tensors t = inputs(type, batch);
    split_heads(t[2], heads).slice(2, 0, keys()).copy_(torch::eye(keys()));
    return t;
  }
  Tensor kept_in(const Tensor& output) const {
    return split_heads(output, heads).slice(2, 0, keys()).mT().ne(0).to(at::kDouble);
  }
  int64_t keys() const { return in.nlat() * in.nlon(); }

  Function ours(bool aligned = true) const {
    const auto options = ds::AttentionFuncOptions(in, out).num_heads(heads).scale(scale).dropout(dropout);
    return on_gpu([=](const Tensors& t) { return ds::attention(t[0], t[1], t[2], options); }, aligned);
  }

  // `kept` is (batch, heads, queries, keys), or a scalar.
  Function dense(const Tensor& kept = torch::ones({}, at::kDouble)) const {
    const Tensor measure = torch::tensor(in.weights(), at::kDouble).repeat_interleave(in.nlon());
    return dense_softmax_attention(measure, heads, scale, kept / (1 - dropout));
  }
};

// Flash attention rounds the weights and the scores' gradient, besides each result.
void expect_results(const Tensors& actual, const Tensors& expected, at::ScalarType type) {
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(near(actual[i].cpu(), expected[i], 2 * tolerance_of(type))) << "result " << i;
  }
}

TEST(GpuGlobalAttention, AnyWidthsAndScaleInEveryType) {
  const Grid in = Grid::equiangular(7, 11);
  const Grid out = Grid::legendre_gauss(5, 9);
  for (const Global& layer : {Global{in, out, 3, 1, 3},
                              {in, out, 2, 6, 4},
                              {out, in, 2, 7, 33},
                              {in, in, 1, 64, 64, 0.125},
                              {in, out, 1, 190, 8, 0.07},
                              {in, out, 1, 191, 260, 0.07},
                              {in, out, 2, 4, 4, 2e-4},
                              {in, out, 2, 4, 4, 1e-9},
                              {in, out, 2, 4, 4, -0.4}}) {
    for (const at::ScalarType type : kTypes) {
      if (type == at::kHalf && std::abs(layer.scale) < 1e-3) continue;  // two gradients would underflow
      SCOPED_TRACE(c10::str("widths ", layer.key, ", ", layer.value, ", scale ", layer.scale, ", ", type));
      const Tensors t = layer.inputs(type);
      const Tensor grad = random_field(2, layer.heads * layer.value, layer.out, type);
      expect_results(with_gradients(layer.ours(layer.key % 2 == 0), t, grad),
                     with_gradients(layer.dense(), in_float64(t), grad), type);
    }
  }
}

// Where the scores are 0, the weights are the areas. Their logarithms in 16 bits would be off by several
// roundings.
TEST(GpuGlobalAttention, AreasKeepTheirPrecision) {
  for (const double scale : {0.37, 3e-4, 5e3}) {
    const Global layer{Grid::equiangular(64, 1), Grid::equiangular(2, 2), 1, 4, 64, scale};
    for (const at::ScalarType type : kFusedTypes) {
      Tensors t = layer.revealing_inputs(type);
      t[0].zero_();
      EXPECT_TRUE(near(layer.ours()(t), layer.dense()(in_float64(t)), tolerance_of(type)))
          << type << ", " << scale;
    }
  }
}

// The first ring's weights are about 10⁻⁷, as near the pole of a 1° grid.
TEST(GpuGlobalAttention, KeysOfTinyAreaKeepTheirGradients) {
  const Global layer{Grid::from_rings({0.1, 1.5}, {1e-6, 1}, 10), Grid::equiangular(5, 8), 1, 8, 8};
  for (const at::ScalarType type : kFusedTypes) {
    const Tensors t = layer.inputs(type);
    const Tensor grad = (2e3 * random_field(2, 8, layer.out)).to(type);
    const Tensors actual = with_gradients(layer.ours(), t, grad);
    const Tensors expected = with_gradients(layer.dense(), in_float64(t), grad);
    for (const size_t i : {2, 3}) {
      EXPECT_TRUE(near(actual[i].select(2, 0), expected[i].select(2, 0), 2 * tolerance_of(type)))
          << type << ", " << i;
    }
  }
}

TEST(GpuGlobalAttention, TwoOrdersOfDerivativesSeeTheForwardPassesDropout) {
  for (const double dropout : {0.25, 0.75}) {
    const Global layer{Grid::equiangular(5, 8), Grid::legendre_gauss(9, 11), 2, 5, 43, 0.2, dropout};
    for (const at::ScalarType type : kFusedTypes) {
      SCOPED_TRACE(c10::str(type, ", dropout ", dropout));
      const Tensors t = layer.revealing_inputs(type);
      const Tensor grad = random_field(2, layer.heads * layer.value, layer.out, type);
      const Tensors directions = layer.inputs(type);
      // The output, the gradients, and the gradients of their product with the directions.
      const auto derivatives = [&](const Function& function, const Tensors& at) {
        Tensors leaves;
        for (const Tensor& field : at) leaves.push_back(field.detach().requires_grad_());
        Tensors results{function(leaves)};
        const Tensors first =
            torch::autograd::grad(results, leaves, {grad.to(at[0].scalar_type())}, true, true);
        Tensor product = torch::zeros({}, at::kDouble);
        for (size_t i = 0; i < first.size(); ++i)
          product = product + (first[i].to(at::kDouble) * directions[i]).sum();
        const Tensors second = torch::autograd::grad({product}, leaves);
        results.insert(results.end(), first.begin(), first.end());
        results.insert(results.end(), second.begin(), second.end());
        return results;
      };
      const Tensors actual = derivatives(layer.ours(), t);
      const Tensor kept = layer.kept_in(actual[0].detach());
      EXPECT_NEAR(kept.mean().item<double>(), 1 - dropout, 0.02);
      EXPECT_FALSE(kept.equal(layer.kept_in(layer.ours()(t))));
      expect_results(actual, derivatives(layer.dense(kept), in_float64(t)), type);
    }
  }
}

TEST(GpuGlobalAttention, DropoutInSeveralLaunches) {
  const Global layer{Grid::equiangular(4, 6), Grid::legendre_gauss(7, 10), 2, 3, 26, 0.2, 0.3};
  const int64_t per_query = layer.heads * layer.keys();
  for (const auto& [queries_per_launch, launches] : {std::pair{33, 9}, {70, 3}, {150, 2}}) {
    const Tensors t = layer.revealing_inputs(at::kFloat, 3);
    const Tensor grad = random_field(3, layer.heads * layer.value, layer.out, at::kFloat);
    const ds::detail::Qkv inputs{placed(t[0]), placed(t[1]), placed(t[2])};
    ds::detail::AttentionSettings settings{
        ds::detail::attention_plan({layer.in, layer.out, std::nullopt, ds::kDefaultConvention}),
        layer.heads,
        layer.scale,
        layer.dropout,
        std::nullopt,
        std::nullopt,
        queries_per_launch * per_query};
    const Tensor state = ds::detail::empty_random_state(inputs[0], settings).fill_(-1);
    settings.seed = state;
    const Tensors actual = [&] {
      const ds::detail::gpu::Call call(inputs[0]);
      const auto [output, log_sum] = attend_globally(call, inputs, settings, state);
      const auto grads = global_gradients(call, placed(grad), inputs, output, log_sum, settings);
      return Tensors{output.cpu(), grads[0].cpu(), grads[1].cpu(), grads[2].cpu()};
    }();
    EXPECT_EQ(state.select(2, 1).ne(-1).sum().item<int64_t>(), launches);
    expect_results(actual, with_gradients(layer.dense(layer.kept_in(actual[0])), in_float64(t), grad),
                   at::kFloat);
  }
}

}  // namespace
