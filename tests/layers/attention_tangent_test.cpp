#include "dense.h"
#include "support.h"

#include <discosphere/attention/torch/tangent.h>

namespace {

using namespace support;

struct TangentCall {
  Grid in = Grid::equiangular(9, 18);
  Grid out = Grid::legendre_gauss(5, 12);
  std::optional<double> cutoff;  // global attention without one
  int64_t heads = 2;
  int64_t key = 6;
  int64_t value = 4;
  double scale = -0.4;

  // Query, key and value, and then their tangents.
  Tensors fields(at::ScalarType type, int64_t batch = 2) const {
    Tensors t;
    for (int i = 0; i < 6; ++i)
      t.push_back(random_field(batch, i % 3 == 2 ? value : key, i % 3 == 0 ? out : in, type));
    return t;
  }

  Tensor ours(const Tensors& t) const {
    const auto plan = ds::detail::attention_plan({in, out, cutoff, ds::kDefaultConvention});
    return ds::detail::attention_tangent_operator(std::nullopt, t[0], t[1], t[2], t[3], t[4], t[5],
                                                  plan->json, heads, scale);
  }

  // LibTorch differentiates a masked softmax over all pairs. The gradients are linear in the output's
  // gradient, and their derivative by that is the tangent.
  Tensor dense(const Tensors& fields) const {
    const Tensors t = in_float64(fields);
    Tensors x;
    for (int i = 0; i < 3; ++i) x.push_back(t[i].detach().requires_grad_());
    const Tensor output = dense_softmax_attention(dense_measure(in, out, cutoff), heads, scale)(x);
    const Tensor grad = torch::zeros_like(output).requires_grad_();
    const Tensors gradients = torch::autograd::grad({output}, x, {grad}, true, /*create_graph=*/true);
    return torch::autograd::grad(gradients, {grad}, {t[3], t[4], t[5]})[0];
  }
};

std::vector<TangentCall> tangent_calls() {
  const Grid fine = Grid::equiangular(7, 70);  // a GPU splits its polar runs into slices
  const Grid tiny = Grid::legendre_gauss(3, 5);
  return {{.cutoff = 0.6},
          {.cutoff = {}},
          {.in = fine, .out = Grid::equiangular(7, 10), .cutoff = 0.5, .heads = 1, .key = 16, .value = 24},
          {.in = tiny, .cutoff = 1.2, .heads = 3, .key = 3, .value = 27},
          {.in = tiny, .out = tiny, .cutoff = 1.2, .heads = 1, .key = 300, .value = 1024, .scale = 0.05}};
}

TEST(AttentionTangent, MatchesTheOracleInEveryType) {
  for (const auto& [type, tolerance] :
       {std::pair{at::kDouble, 1e-12}, {at::kFloat, 2e-6}, {at::kBFloat16, 0x1p-8}, {at::kHalf, 0x1p-11}}) {
    for (const TangentCall& call : tangent_calls()) {
      SCOPED_TRACE(c10::str(type, ", ", call.key, " key channels, cutoff ", call.cutoff.value_or(0)));
      Tensors t = call.fields(type);
      t[1] = t[1].contiguous(at::MemoryFormat::ChannelsLast);
      t[4] = t[4].narrow(0, 0, 1).expand_as(t[4]);
      const Tensor tangent = call.ours(t);
      EXPECT_EQ(tangent.scalar_type(), type);
      EXPECT_TRUE(tangent.is_contiguous(at::MemoryFormat::ChannelsLast));
      EXPECT_TRUE(near(tangent, call.dense(t), tolerance));
    }
  }
}

TEST(AttentionTangent, StaysAccurateWithALargeMeanAndAtLargeScores) {
  constexpr double kMean = 280;
  for (const size_t i : {0, 1, 2}) {
    const TangentCall call = tangent_calls()[i];
    Tensors t = call.fields(at::kFloat);
    const Tensors shifted{t[0], t[1] + kMean, t[2] + kMean, t[3], t[4], t[5]};
    EXPECT_TRUE(
        near(call.ours(shifted), call.dense(shifted), 4 * kMean * std::numeric_limits<float>::epsilon()));
    t[0] *= 1e6;
    EXPECT_TRUE(near(call.ours(t), call.dense(t), 2e-6));
  }
}

TEST(AttentionTangent, BadValuesStayInTheirDisks) {
  const TangentCall call = tangent_calls()[2];
  const Tensor reached =
      dense_measure(call.in, call.out, call.cutoff).select(1, call.in.nlon() + 3).gt(0).unsqueeze(0);
  for (const size_t i : {1, 2, 4, 5}) {
    for (const float bad : {NAN, INFINITY}) {
      const Tensors t = call.fields(at::kFloat, 1);
      const Tensor clean = call.dense(t);
      t[i][0][2][1][3].fill_(bad);
      expect_spoiled_only_at(reached, call.ours(t), clean, 2e-6);
    }
  }
}

TEST(AttentionTangent, ChecksItsArgumentsAndTakesEmptyBatches) {
  const TangentCall call = tangent_calls()[0];
  for (const c10::DeviceType device : {c10::kCPU, c10::kMeta}) {
    Tensors t = call.fields(at::kHalf, 0);
    for (Tensor& field : t) field = field.to(device);
    EXPECT_EQ(call.ours(t).sizes(), at::IntArrayRef({0, 4, 5, 12}));
    const auto with = [&](size_t i, const Tensor& field) {
      Tensors changed = t;
      changed[i] = field;
      return call.ours(changed);
    };
    EXPECT_REFUSED(with(1, t[2]), "key has 4 channels");
    EXPECT_REFUSED(with(3, t[4]), "query_tangent has shape [0, 6, 9, 18]", "expected [0, 6, 5, 12]");
    EXPECT_REFUSED(with(4, t[4].to(at::kFloat)), "key_tangent", "Float", "Half");
    EXPECT_REFUSED(with(5, t[4]), "value_tangent has shape");
  }
}

TEST(AttentionTangent, OnlyAGpuLimitsTheWidthOfHeads) {
  TangentCall call = tangent_calls().back();
  ++call.value;
  const Tensors t = call.fields(at::kDouble);
  if (cpu_kernels_in_use) {
    EXPECT_TRUE(near(call.ours(t), call.dense(t), 1e-12));
  } else {
    EXPECT_REFUSED(call.ours(t), "1025 channels", "at most 1024");
  }
}

}  // namespace
