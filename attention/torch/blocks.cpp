#include <discosphere/attention/torch/blocks.h>

#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/support/bad_values.h>

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <cmath>
#include <limits>

namespace discosphere::detail {
namespace {

constexpr int64_t kPoints = 2;  // the axis of points in split heads
constexpr int64_t kLocalBlockQueries = 64;

// at::tensor would write to a tensor that a transform has wrapped. This one owns its values, because
// a trace keeps it.
template <class T>
at::Tensor constant(std::vector<T> values) {
  if (values.empty()) return at::zeros({0}, c10::CppTypeToScalarType<T>::value);
  const auto owned = std::make_shared<std::vector<T>>(std::move(values));
  return at::from_blob(
             owned->data(), {std::ssize(*owned)}, [owned](void*) {}, c10::CppTypeToScalarType<T>::value)
      .clone();
}

// Each is (batch, heads, points, width).
struct Rows {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

struct Block {
  Range queries;
  at::Tensor keys;  // indices of points; undefined for all
  at::Tensor bias;  // added to the scores
  at::Tensor keep;  // dropout's factor for each weight; undefined without dropout

  at::Tensor of_queries(const at::Tensor& rows) const {
    return rows.slice(kPoints, queries.begin, queries.end);
  }
  at::Tensor of_keys(const at::Tensor& rows) const {
    return keys.defined() ? rows.index_select(kPoints, keys) : rows.alias();
  }
  Rows of(const Rows& rows) const { return {of_queries(rows.query), of_keys(rows.key), of_keys(rows.value)}; }
  at::Tensor dropped(const at::Tensor& weights) const { return keep.defined() ? weights * keep : weights; }
};

// A field that the blocks put together. Its memory comes from the first share, so that vmap maps it whenever
// it maps the shares.
class Total {
 public:
  explicit Total(at::Tensor like) : like_(std::move(like)) {}

  // Blocks come in the order of their queries. Small shares that were kept would lie between the freed blocks
  // of scores, so that malloc could reuse none of those.
  void append(const Block& block, const at::Tensor& share) {
    if (in_trace()) return parts_.push_back(share);
    if (parts_.empty()) parts_.push_back(share.new_zeros_symint(like_.sym_sizes()));
    block.of_queries(parts_.front()).copy_(share);
  }

  void add_to_keys(const Block& block, const at::Tensor& share) {
    if (parts_.empty()) parts_.push_back(share.new_zeros_symint(like_.sym_sizes()));
    at::Tensor& sum = parts_.front();
    if (in_trace()) {
      sum = block.keys.defined() ? sum.index_add(kPoints, block.keys, share) : sum + share;
    } else {
      sum = block.keys.defined() ? sum.index_add_(kPoints, block.keys, share) : sum.add_(share);
    }
  }

  at::Tensor field(const Grid& grid) const {
    if (parts_.empty()) return join_heads(at::zeros_like(like_), grid);
    return join_heads(parts_.size() == 1 ? parts_.front() : at::cat(parts_, kPoints), grid);
  }

 private:
  at::Tensor like_;  // (batch, heads, points, width)
  std::vector<at::Tensor> parts_;
};

struct Totals {
  explicit Totals(const Rows& like) : query(like.query), key(like.key), value(like.value) {}

  void add(const Block& block, const Rows& shares) {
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

Block local_block(const AttentionPlan& plan, int64_t ring, Range points, const at::TensorOptions& options) {
  const Footprint& footprint = *plan.footprint;
  const int64_t nlon = footprint.source().nlon;
  std::vector<int64_t> keys;
  std::vector<double> bias;  // [key][query]
  for (const Arc& arc : footprint.arcs(ring)) {
    const int64_t first = footprint.run(arc, points.begin).first;
    const Run last = footprint.run(arc, points.end - 1);
    const int64_t base = std::ssize(keys);
    for (int64_t p = first; p < last.first + last.length; ++p)
      keys.push_back(arc.source_ring * nlon + wrap(p, nlon));
    bias.resize(keys.size() * points.size(), -std::numeric_limits<double>::infinity());
    const double log_weight = std::log(plan.spec.in_grid.weights()[arc.source_ring]);
    for (int64_t q = 0; q < points.size(); ++q) {
      const Run run = footprint.run(arc, points.begin + q);
      for (int64_t n = 0; n < run.length; ++n)
        bias[(base + run.first - first + n) * points.size() + q] = log_weight;
    }
  }
  const int64_t start = ring * footprint.target().nlon;
  return {{start + points.begin, start + points.end},
          constant(keys).to(options.device()),
          constant(bias).view({-1, points.size()}).t().to(options),
          {}};
}

// A query without keys meets them all, and keeps none.
Block flat_block(const AttentionPlan& plan, Range points, const at::TensorOptions& options) {
  const NeighborView view = plan.neighbors().view();
  const Points& sources = grid_points(plan.spec.in_grid);
  std::vector<int64_t> keys;
  for (int64_t query = points.begin; query < points.end; ++query)
    view.for_each_neighbor(query, [&](int64_t key) { keys.push_back(key); });
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());

  std::vector<double> bias;  // [query][key]
  std::vector<double> keep;
  for (int64_t query = points.begin; query < points.end; ++query) {
    const bool has_keys = keep.emplace_back(view.disk_of(query).taps > 0) != 0;
    const auto row =
        bias.insert(bias.end(), keys.size(), has_keys ? -std::numeric_limits<double>::infinity() : 0);
    view.for_each_neighbor(query, [&](int64_t key) {
      row[std::ranges::lower_bound(keys, key) - keys.begin()] = std::log(sources.area(key));
    });
  }
  return {points, constant(keys).to(options.device()),
          constant(bias).view({points.size(), std::ssize(keys)}).to(options),
          std::ranges::count(keep, 0) > 0 ? constant(keep).view({-1, 1}).to(options) : at::Tensor()};
}

// Hides keys from a local block. Here too, a query that is left with none meets them all, and keeps none.
Block under_mask(Block block, const at::Tensor& mask) {
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  block.bias = block.bias.where(block.of_keys(mask.flatten(2)).unsqueeze(2), kNever);
  const at::Tensor has_keys = block.bias.gt(kNever).any(-1, /*keepdim=*/true);
  block.bias = block.bias.where(has_keys, 0);
  block.keep = block.dropped(has_keys.to(block.bias.scalar_type()));
  return block;
}

// The rows that a computation reads.
struct Operands {
  std::vector<at::Tensor> of_queries;
  std::vector<at::Tensor> of_keys;
};

// For each point, whether any of these rows has a bad value there.
at::Tensor bad_points(at::TensorList all_rows) {
  at::Tensor bad = at::zeros({1, 1, all_rows[0].size(kPoints)}, all_rows[0].options().dtype(at::kBool));
  for (const at::Tensor& rows : all_rows)
    bad = bad.logical_or(rows.detach().abs().amax({0, 1, 3}).le(kLargestGoodValue).logical_not());
  return bad;
}

// A weight of 0 does not cancel a NaN, so near a bad value each query is a block with only its own keys.
void for_each_local_block(const AttentionPlan& plan, const Operands& operands,
                          const std::function<void(const Block&)>& visit) {
  const at::TensorOptions options = operands.of_queries[0].options();
  const at::Tensor bad_queries = bad_points(operands.of_queries);
  const at::Tensor bad_keys = bad_points(operands.of_keys);
  const bool any_bad = is_known_to_have_any(bad_queries) || is_known_to_have_any(bad_keys);
  const GridSize out =
      plan.is_flat() ? GridSize{1, plan.spec.out_grid.npoints()} : size_of(plan.spec.out_grid);
  for (int64_t ring = 0; ring < out.nlat; ++ring) {
    const auto block_of = [&](Range points) {
      return plan.is_flat() ? flat_block(plan, points, options) : local_block(plan, ring, points, options);
    };
    for (const Range points : cut({0, out.nlon}, kLocalBlockQueries)) {
      const Block block = block_of(points);
      if (any_bad && is_known_to_have_any(
                         block.of_queries(bad_queries).any().logical_or(block.of_keys(bad_keys).any()))) {
        for (const Range point : cut(points, 1)) visit(block_of(point));
      } else {
        visit(block);
      }
    }
  }
}

void for_each_block(const AttentionSettings& settings, const GlobalBlocks& global, const Operands& operands,
                    const std::function<void(const Block&)>& visit) {
  const at::Tensor& like = operands.of_queries[0];
  const AttentionPlan& plan = *settings.plan;
  const GridSize out = size_of(plan.spec.out_grid);
  TORCH_CHECK(!c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE),
              "attention's third derivatives, and the tangent of its tangent, cannot be traced; run them "
              "outside torch.compile, or detach the parameters if they need no gradient");
  if (like.size(0) == 0) return;
  if (plan.is_local()) {
    return for_each_local_block(plan, operands, [&](const Block& block) {
      visit(present(settings.mask) ? under_mask(block, *settings.mask) : block);
    });
  }
  Block block;
  block.bias = masked_log_weights(
      global.log_weights.defined() ? global.log_weights : log_weights(plan.spec.in_grid, like.options()),
      settings);
  const int64_t keys = block.bias.size(-1);
  const int64_t step = std::max<int64_t>(global.scores / (like.size(0) * settings.heads * keys), 1);
  for (int64_t q = 0; q < out.points(); q += step) {
    block.queries = {q, std::min(q + step, out.points())};
    if (settings.dropout > 0) {
      const DropoutBlock weights{settings.dropout, out.points(), q, block.queries.size(), keys};
      const at::Tensor kept =
          global.mark_kept ? global.mark_kept(weights) : hashed_kept_weights(like.size(0), settings, weights);
      const double factor = weights.factor();
      block.keep = in_trace() ? kept.to(like.options()) * factor : kept.to(like.options()).mul_(factor);
    }
    visit(block);
  }
}

at::Tensor summable_rows(const at::Tensor& field, int64_t heads) {
  return split_heads(field.to(sum_type(field.scalar_type())), heads);
}

Rows summable_rows(const Qkv& fields, int64_t heads) {
  const auto& [query, key, value] = fields;
  return {summable_rows(query, heads), summable_rows(key, heads), summable_rows(value, heads)};
}

// The rest are (batch, heads, the block's queries, its keys).
at::Tensor scores_of(const Rows& rows, const Block& block, double scale) {
  return sum_of((rows.query * scale).matmul(rows.key.mT()), block.bias);
}

// The softmax's Jacobian is symmetric: forward and backward it takes x to P x − P Σ P x, given here P x.
at::Tensor through_softmax(const at::Tensor& weights, const at::Tensor& products) {
  return products.addcmul(weights, products.sum(-1, /*keepdim=*/true), -1);
}

at::Tensor weights_tangent(const at::Tensor& weights, const Rows& rows, const Rows& along, double scale) {
  const at::Tensor scores =
      (along.query * scale).matmul(rows.key.mT()) + (rows.query * scale).matmul(along.key.mT());
  return through_softmax(weights, weights * scores);
}

Rows block_gradients(const at::Tensor& grad, const Rows& rows, const Block& block, double scale) {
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

at::Tensor log_weights(const Grid& grid, const at::TensorOptions& options) {
  if (!grid.is_regular()) return constant(log_areas(grid)).view({1, 1, 1, -1}).to(options);
  return constant(grid.weights()).log().repeat_interleave(grid.nlon()).view({1, 1, 1, -1}).to(options);
}

TensorPair attend_in_blocks(const Qkv& inputs, const AttentionSettings& settings,
                            const GlobalBlocks& global) {
  const Rows rows = summable_rows(inputs, settings.heads);
  const at::Tensor& query = rows.query;
  const at::Tensor output =
      query.new_empty({query.size(0), settings.heads, query.size(kPoints), rows.value.size(3)});
  const at::Tensor log_sum = query.new_zeros({query.size(0), settings.heads, query.size(kPoints), 1});
  for_each_block(settings, global, {{query}, {rows.key, rows.value}}, [&](const Block& block) {
    const Rows part = block.of(rows);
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
  const Rows rows = summable_rows(inputs, settings.heads);
  const at::Tensor grad = summable_rows(grad_output, settings.heads);
  Totals totals(rows);
  for_each_block(settings, repeating_the_draw(global, inputs, settings),
                 {{rows.query, grad}, {rows.key, rows.value}}, [&](const Block& block) {
                   totals.add(block,
                              block_gradients(block.of_queries(grad), block.of(rows), block, settings.scale));
                 });
  return totals.fields(*settings.plan);
}

at::Tensor tangent_in_blocks(const Qkv& inputs, const Qkv& tangents, const AttentionSettings& settings,
                             const GlobalBlocks& global) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const Rows rows = summable_rows(inputs, settings.heads);
  const Rows directions = summable_rows(tangents, settings.heads);
  Total total(rows.query.narrow(3, 0, 1).expand_symint({-1, -1, -1, rows.value.sym_size(3)}));
  const Operands operands{{rows.query, directions.query},
                          {rows.key, rows.value, directions.key, directions.value}};
  for_each_block(settings, repeating_the_draw(global, inputs, settings), operands, [&](const Block& block) {
    const Rows part = block.of(rows);
    const Rows along = block.of(directions);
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
  const Rows rows = summable_rows(inputs, settings.heads);
  const Rows directions = summable_rows(tangents, settings.heads);
  const at::Tensor grads = summable_rows(grad_output, settings.heads);
  const double scale = settings.scale;

  Totals totals(rows);
  Total of_grad(grads);
  const Operands operands{{rows.query, directions.query, grads},
                          {rows.key, rows.value, directions.key, directions.value}};
  for_each_block(settings, repeating_the_draw({}, inputs, settings), operands, [&](const Block& block) {
    const Rows part = block.of(rows);
    const Rows along = block.of(directions);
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
