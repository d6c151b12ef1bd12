#include <discosphere/attention/torch/blocks.h>

#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/transforms.h>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>

namespace discosphere::detail {
namespace {

// A field that the blocks put together. Its memory comes from the first share, so that vmap maps it whenever
// it maps the shares.
class Total {
 public:
  explicit Total(at::Tensor like) : like_(std::move(like)) {}

  // Blocks come in the order of their queries. Small shares that were kept would lie between the freed blocks
  // of scores, so that malloc could reuse none of those.
  void append(const QueryBlock& block, const at::Tensor& share) {
    if (in_trace()) return parts_.push_back(share);
    if (parts_.empty()) parts_.push_back(share.new_zeros_symint(like_.sym_sizes()));
    block.of_queries(parts_.front()).copy_(share);
  }

  void add_to_keys(const QueryBlock& block, const at::Tensor& share) {
    if (parts_.empty()) parts_.push_back(share.new_zeros_symint(like_.sym_sizes()));
    at::Tensor& sum = parts_.front();
    if (in_trace()) {
      sum = block.keys.defined() ? sum.index_add(kPointAxis, block.keys, share) : sum + share;
    } else {
      sum = block.keys.defined() ? sum.index_add_(kPointAxis, block.keys, share) : sum.add_(share);
    }
  }

  at::Tensor field(const Grid& grid) const {
    if (parts_.empty()) return join_heads(at::zeros_like(like_), grid);
    return join_heads(parts_.size() == 1 ? parts_.front() : at::cat(parts_, kPointAxis), grid);
  }

 private:
  at::Tensor like_;  // (batch, heads, points, width)
  std::vector<at::Tensor> parts_;
};

struct Totals {
  explicit Totals(const QkvRows& like) : query(like.query), key(like.key), value(like.value) {}

  void add(const QueryBlock& block, const QkvRows& shares) {
    query.append(block, shares.query);
    key.add_to_keys(block, shares.key);
    value.add_to_keys(block, shares.value);
  }
  Qkv fields(const AttentionPlan& plan) const {
    return {query.field(plan.spec.out_grid), key.field(plan.spec.in_grid), value.field(plan.spec.in_grid)};
  }

  Total query;
  Total key;
  Total value;
};

at::Tensor summable_rows(const at::Tensor& field, int64_t heads) {
  return split_heads(field.to(sum_type(field.scalar_type())), heads);
}

QkvRows summable_rows(const Qkv& fields, int64_t heads) {
  const auto& [query, key, value] = fields;
  return {summable_rows(query, heads), summable_rows(key, heads), summable_rows(value, heads)};
}

// Scores and weights are (batch, heads, the block's queries, its keys).
at::Tensor scores_of(const QkvRows& rows, const QueryBlock& block, double scale) {
  return sum_of((rows.query * scale).matmul(rows.key.mT()), block.bias);
}

// The softmax's Jacobian is symmetric: forward and backward it takes x to P x − P Σ P x, given here P x.
at::Tensor through_softmax(const at::Tensor& weights, const at::Tensor& products) {
  return products.addcmul(weights, products.sum(-1, /*keepdim=*/true), -1);
}

at::Tensor weights_tangent(const at::Tensor& weights, const QkvRows& rows, const QkvRows& along,
                           double scale) {
  const at::Tensor scores =
      (along.query * scale).matmul(rows.key.mT()) + (rows.query * scale).matmul(along.key.mT());
  return through_softmax(weights, weights * scores);
}

QkvRows block_gradients(const at::Tensor& grad, const QkvRows& rows, const QueryBlock& block, double scale) {
  const at::Tensor weights = scores_of(rows, block, scale).softmax(-1);
  const at::Tensor used = block.dropped(weights);
  const at::Tensor grad_scores = through_softmax(weights, used * grad.matmul(rows.value.mT()));
  return {grad_scores.matmul(rows.key) * scale, grad_scores.mT().matmul(rows.query * scale),
          used.mT().matmul(grad)};
}

// For blocks that follow a forward pass, whichever kernel drew its dropout.
GlobalBlocks repeating_the_draw(GlobalBlocks global, const Qkv& inputs, const AttentionSettings& settings) {
  if (!global.mark_kept && was_drawn_by_fused_kernel(settings))
    global.mark_kept = [&](const DropoutBlock& block) {
      return recover_kept_weights(inputs, settings, block);
    };
  return global;
}

}  // namespace

TensorPair attend_in_blocks(const Qkv& inputs, const AttentionSettings& settings,
                            const GlobalBlocks& global) {
  const QkvRows rows = summable_rows(inputs, settings.heads);
  const at::Tensor& query = rows.query;
  const at::Tensor output =
      query.new_empty({query.size(0), settings.heads, query.size(kPointAxis), rows.value.size(3)});
  const at::Tensor log_sum = query.new_zeros({query.size(0), settings.heads, query.size(kPointAxis), 1});
  for_each_block(settings, global, {{query}, {rows.key, rows.value}}, [&](const QueryBlock& block) {
    const QkvRows part = block.of(rows);
    const at::Tensor scores = scores_of(part, block, settings.scale);
    const at::Tensor weights = scores.softmax(-1);
    block.of_queries(output).copy_(block.dropped(weights).matmul(part.value));
    if (scores.size(-1) == 0) return;
    block.of_queries(log_sum).copy_(scores.amax(-1, /*keepdim=*/true) -
                                    weights.amax(-1, /*keepdim=*/true).log());
    if (present(settings.mask) && settings.plan->is_local()) block.of_queries(log_sum).add_(block.keep.log());
  });
  const Grid& grid = settings.plan->spec.out_grid;
  return {join_heads(output, grid), join_heads(log_sum, grid)};
}

Qkv gradients_in_blocks(const at::Tensor& grad_output, const Qkv& inputs, const AttentionSettings& settings,
                        const GlobalBlocks& global) {
  const QkvRows rows = summable_rows(inputs, settings.heads);
  const at::Tensor grad = summable_rows(grad_output, settings.heads);
  Totals totals(rows);
  for_each_block(settings, repeating_the_draw(global, inputs, settings),
                 {{rows.query, grad}, {rows.key, rows.value}}, [&](const QueryBlock& block) {
                   totals.add(block,
                              block_gradients(block.of_queries(grad), block.of(rows), block, settings.scale));
                 });
  return totals.fields(*settings.plan);
}

at::Tensor tangent_in_blocks(const Qkv& inputs, const Qkv& tangents, const AttentionSettings& settings) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const QkvRows rows = summable_rows(inputs, settings.heads);
  const QkvRows directions = summable_rows(tangents, settings.heads);
  Total total(rows.query.narrow(3, 0, 1).expand_symint({-1, -1, -1, rows.value.sym_size(3)}));
  const BlockOperands operands{{rows.query, directions.query},
                               {rows.key, rows.value, directions.key, directions.value}};
  for_each_block(settings, repeating_the_draw({}, inputs, settings), operands, [&](const QueryBlock& block) {
    const QkvRows part = block.of(rows);
    const QkvRows along = block.of(directions);
    const at::Tensor weights = scores_of(part, block, settings.scale).softmax(-1);
    total.append(block,
                 block.dropped(weights_tangent(weights, part, along, settings.scale)).matmul(part.value) +
                     block.dropped(weights).matmul(along.value));
  });
  return total.field(settings.plan->spec.out_grid).to(inputs.front().scalar_type());
}

// A Hessian is symmetric, so these are also the tangents of the gradients and of the output. With P for the
// weights, A for their gradient, D = Σ P A, and a prime for a tangent, the scores' gradient is P (A − D).
// Since Σ P′ = 0, its tangent is T − P Σ T, where T = P′ (A − D) + P A′.
SecondDerivatives second_derivatives_in_blocks(const at::Tensor& grad_output, const Qkv& inputs,
                                               const Qkv& tangents, const AttentionSettings& settings) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const QkvRows rows = summable_rows(inputs, settings.heads);
  const QkvRows directions = summable_rows(tangents, settings.heads);
  const at::Tensor grads = summable_rows(grad_output, settings.heads);
  const double scale = settings.scale;

  Totals totals(rows);
  Total of_grad(grads);
  const BlockOperands operands{{rows.query, directions.query, grads},
                               {rows.key, rows.value, directions.key, directions.value}};
  for_each_block(settings, repeating_the_draw({}, inputs, settings), operands, [&](const QueryBlock& block) {
    const QkvRows part = block.of(rows);
    const QkvRows along = block.of(directions);
    const at::Tensor grad = block.of_queries(grads);
    const at::Tensor weights = scores_of(part, block, scale).softmax(-1);
    const at::Tensor moved = weights_tangent(weights, part, along, scale);
    const at::Tensor grad_weights = block.dropped(grad.matmul(part.value.mT()));
    const at::Tensor centred = grad_weights - (weights * grad_weights).sum(-1, /*keepdim=*/true);
    const at::Tensor first = weights * centred;
    const at::Tensor second = through_softmax(
        weights, (moved * centred).addcmul(weights, block.dropped(grad.matmul(along.value.mT()))));
    const at::Tensor used_moved = block.dropped(moved);
    totals.add(block, {(second.matmul(part.key) + first.matmul(along.key)) * scale,
                       second.mT().matmul(part.query * scale) + first.mT().matmul(along.query * scale),
                       used_moved.mT().matmul(grad)});
    of_grad.append(block, used_moved.matmul(part.value) + block.dropped(weights).matmul(along.value));
  });
  const at::ScalarType type = grad_output.scalar_type();
  const auto [query, key, value] = totals.fields(*settings.plan);
  return {query.to(type), key.to(type), value.to(type), of_grad.field(settings.plan->spec.out_grid).to(type)};
}

}  // namespace discosphere::detail
