#include <discosphere/attention/torch/random_state.h>

#include <discosphere/attention/torch/arguments.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

namespace discosphere::detail {
namespace {

constexpr int64_t kHashed = -1;  // in place of an offset

}  // namespace

int64_t queries_per_piece(const AttentionSettings& settings) {
  return settings.max_weights_per_launch / settings.heads / size_of(settings.plan->spec.in_grid).points();
}

std::vector<c10::SymInt> random_state_shape(const at::Tensor& query, const AttentionSettings& settings) {
  const int64_t step = queries_per_piece(settings);
  return {query.sym_size(0), step == 0 ? 1 : ceil_div(size_of(settings.plan->spec.out_grid).points(), step),
          2};
}

at::Tensor empty_random_state(const at::Tensor& query, const AttentionSettings& settings) {
  return at::empty_symint(random_state_shape(query, settings), query.options().dtype(at::kLong));
}

at::Tensor hashed_random_state(const at::Tensor& query, const AttentionSettings& settings) {
  at::Tensor state = empty_random_state(query, settings).fill_(kHashed);
  state.select(2, 0).fill_(hash_seed(settings));
  return state;
}

at::Tensor hash_seed(const AttentionSettings& settings) {
  return settings.seed.value_or(at::Tensor()).flatten()[0];
}

bool was_drawn_by_fused_kernel(const AttentionSettings& settings) {
  const OptionalTensor& state = settings.seed;
  return state && is_random_state(state) && state->numel() > 0 &&
         state->flatten()[1].item<int64_t>() != kHashed;
}

// How a kernel turns random numbers into a mask is its own affair, so this asks the kernel. With all weights
// near 1, and a gradient that is 1 for query c in channel c, the value's gradient in channel c is query c's
// row of the mask.
at::Tensor recover_kept_weights(const Qkv& inputs, const AttentionSettings& settings,
                                const DropoutBlock& block) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const int64_t heads = settings.heads;
  const auto zeros_like = [](const at::Tensor& field) {
    return empty_field(field.sym_sizes(), field.options()).zero_();
  };
  const auto [output, log_sum] = empty_results(inputs, heads);
  const std::vector<at::Tensor> saved{zeros_like(inputs[0]), zeros_like(inputs[1]), zeros_like(inputs[2]),
                                      output.zero_(), log_sum.zero_()};
  // These scores cancel the points' areas, which could underflow in float16.
  split_heads(saved[0], heads).select(3, 0).fill_(-1);
  split_heads(saved[1], heads).select(3, 0).copy_(log_weights(settings.plan->spec.in_grid, at::kFloat)[0]);

  const int64_t width = inputs[2].size(1) / heads;
  std::vector<at::Tensor> rows;
  for (int64_t first = 0; first < block.queries; first += width) {
    const int64_t count = std::min(width, block.queries - first);
    const at::Tensor grad = zeros_like(output);
    split_heads(grad, heads).narrow(2, block.first_query + first, count).diagonal(0, 2, 3).fill_(1);
    const at::Tensor of_value = std::get<2>(attention_backward_operator(
        grad, saved, settings.plan->json, heads, /*scale=*/1, settings.dropout, settings.seed));
    rows.push_back(split_heads(of_value, heads).narrow(3, 0, count).mT().ne(0));
  }
  return at::cat(rows, 2).to(at::kFloat);
}

}  // namespace discosphere::detail
