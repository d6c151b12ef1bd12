// Stand-ins for LibTorch's flash and efficient attention, which exist only for GPUs. They compute densely,
// round where those do, and refuse what those refuse or would misread.
#include "simulator.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>
#include <torch/library.h>

namespace {

using at::Tensor;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;

constexpr int64_t kLogSumMultiple = 32;

// Of (batch, heads, points, width).
void check_rows(const Tensor& rows, at::ScalarType type) {
  TORCH_CHECK(rows.dim() == 4 && rows.scalar_type() == type && rows.stride(3) == 1);
  TORCH_CHECK(rows.size(0) <= 65535 && rows.size(1) <= 65535, "too large a grid");
  TORCH_CHECK(reinterpret_cast<uintptr_t>(rows.const_data_ptr()) % 16 == 0, "misaligned");
  for (int64_t axis = 0; axis < 3; ++axis)
    TORCH_CHECK(rows.stride(axis) * rows.element_size() % 16 == 0, "misaligned");
}

struct Attention {
  Tensor query;
  Tensor key;
  Tensor value;
  Tensor bias;  // only the efficient kernel takes one
  double dropout;
  double scale;

  void check() const {
    for (const Tensor& rows : {query, key, value}) check_rows(rows, query.scalar_type());
    TORCH_CHECK(dropout < 1 && scale > 0);
    if (bias.defined()) {
      ++simulator::record().efficient_attentions;
      check_rows(bias, query.scalar_type());
      TORCH_CHECK(bias.sizes() ==
                  at::IntArrayRef({query.size(0), query.size(1), query.size(2), key.size(2)}));
      return;
    }
    ++simulator::record().flash_attentions;
    TORCH_CHECK(simulator::settings().architecture >= 80 && query.element_size() == 2);
    TORCH_CHECK(query.size(3) <= 192 && key.size(3) == query.size(3) && value.size(3) == query.size(3));
  }

  Tensor scores() const {
    const Tensor products = query.to(at::kFloat).matmul(key.to(at::kFloat).mT()) * scale;
    return bias.defined() ? products + bias : products;
  }

  // As a factor of a matrix product.
  Tensor rounded(const Tensor& numbers) const { return numbers.to(query.scalar_type()).to(at::kFloat); }

  Tensor kept(const Tensor& like, const Tensor& state) const {
    if (dropout == 0) return at::ones_like(like);
    const auto seed = static_cast<uint64_t>(state[0].item<int64_t>() + 3 * state[1].item<int64_t>());
    return at::rand(like.sizes(), at::detail::createCPUGenerator(seed)).ge(dropout).to(at::kFloat);
  }

  // (output, log-sum-exp, Philox's seed and offset)
  std::tuple<Tensor, Tensor, Tensor> forward() const {
    check();
    const Tensor state = dropout > 0 ? at::randint(1 << 30, {2}, at::kLong) : at::empty({2}, at::kLong);
    const Tensor all = scores();
    const Tensor largest = all.amax(-1, /*keepdim=*/true);
    const Tensor weights = (all - largest).exp();
    const Tensor sum = weights.sum(-1, /*keepdim=*/true);
    const Tensor output =
        rounded(weights * kept(all, state)).matmul(value.to(at::kFloat)) / sum / (1 - dropout);
    return {output.to(query.scalar_type()), (largest + sum.log()).squeeze(3), state};
  }

  Gradients backward(const Tensor& grad, const Tensor& output, const Tensor& log_sum,
                     const Tensor& state) const {
    check();
    for (const Tensor& rows : {grad, output}) check_rows(rows, query.scalar_type());
    TORCH_CHECK(output.stride(2) == output.size(1) * output.size(3), "the kernels assume this stride");
    TORCH_CHECK(log_sum.is_contiguous() && log_sum.scalar_type() == at::kFloat);
    const Tensor wide = grad.to(at::kFloat);
    const Tensor weights = (scores() - log_sum.narrow(2, 0, query.size(2)).unsqueeze(3)).exp();
    const Tensor mask = kept(weights, state);
    const Tensor of_scores =
        rounded(weights * (mask / (1 - dropout) * wide.matmul(value.to(at::kFloat).mT()) -
                           (wide * output).sum(-1, /*keepdim=*/true)));
    const at::ScalarType type = query.scalar_type();
    return {(of_scores.matmul(key.to(at::kFloat)) * scale).to(type),
            (of_scores.mT().matmul(query.to(at::kFloat)) * scale).to(type),
            (rounded(weights * mask).mT().matmul(wide) / (1 - dropout)).to(type)};
  }
};

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> flash(
    const Tensor& query, const Tensor& key, const Tensor& value, double dropout, bool causal,
    bool returns_mask, std::optional<double> scale) {
  TORCH_CHECK(!causal && !returns_mask);
  const auto [output, log_sum, state] =
      Attention{query, key, value, {}, dropout, scale.value_or(0)}.forward();
  return {output,
          log_sum,
          {},
          {},
          query.size(2),
          key.size(2),
          state.view(at::kUInt64),
          at::empty({}, at::kUInt64),
          {}};
}

Gradients flash_backward(const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value,
                         const Tensor& output, const Tensor& log_sum, const Tensor& query_starts,
                         const Tensor& key_starts, int64_t queries, int64_t keys, double dropout, bool causal,
                         const Tensor& state, const Tensor& /*unused*/, std::optional<double> scale) {
  TORCH_CHECK(!causal && !query_starts.defined() && !key_starts.defined());
  TORCH_CHECK(queries == query.size(2) && keys == key.size(2) && log_sum.size(2) == queries);
  TORCH_CHECK(state.scalar_type() == at::kUInt64 && state.numel() == 2 && state.is_contiguous());
  return Attention{query, key, value, {}, dropout, scale.value_or(0)}.backward(grad, output, log_sum,
                                                                               state.view(at::kLong));
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficient(const Tensor& query, const Tensor& key,
                                                     const Tensor& value, const std::optional<Tensor>& bias,
                                                     bool returns_log_sum, double dropout, bool causal,
                                                     std::optional<double> scale) {
  TORCH_CHECK(!causal && returns_log_sum);
  const auto [output, log_sum, state] =
      Attention{query, key, value, bias.value_or(Tensor()), dropout, scale.value_or(0)}.forward();
  const int64_t padding = (kLogSumMultiple - query.size(2) % kLogSumMultiple) % kLogSumMultiple;
  return {output, at::constant_pad_nd(log_sum, {0, padding}, INFINITY), state[0], state[1]};
}

std::tuple<Tensor, Tensor, Tensor, Tensor> efficient_backward(
    const Tensor& grad, const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& bias,
    const Tensor& output, const Tensor& log_sum, const Tensor& seed, const Tensor& offset, double dropout,
    std::array<bool, 4> wanted, bool causal, std::optional<double> scale) {
  TORCH_CHECK(!causal && !wanted[3] && log_sum.size(2) % kLogSumMultiple == 0);
  const Attention attention{query, key, value, bias, dropout, scale.value_or(0)};
  return std::tuple_cat(attention.backward(grad, output, log_sum, at::stack({seed, offset})),
                        std::tuple(Tensor()));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_scaled_dot_product_flash_attention", flash);
  library.impl("_scaled_dot_product_flash_attention_backward", flash_backward);
  library.impl("_scaled_dot_product_efficient_attention", efficient);
  library.impl("_scaled_dot_product_efficient_attention_backward", efficient_backward);
}
