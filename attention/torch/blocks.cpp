#include <discosphere/attention/torch/blocks.h>

#include <discosphere/attention/torch/random_state.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/support/bad_values.h>

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <limits>

namespace discosphere::detail {
namespace {

constexpr int64_t kPoints = 2;  // the axis of points in split heads
constexpr int64_t kLocalBlockQueries = 64;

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
  Qkv of(const Qkv& rows) const { return {of_queries(rows[0]), of_keys(rows[1]), of_keys(rows[2])}; }
  at::Tensor dropped(const at::Tensor& weights) const { return keep.defined() ? weights * keep : weights; }

  // Adds a block's share of the gradient of input number `index` to the whole.
  void add(size_t index, const at::Tensor& share, const at::Tensor& whole) const {
    if (index == 0) {
      of_queries(whole).add_(share);
    } else if (keys.defined()) {
      whole.index_add_(kPoints, keys, share);
    } else {
      whole.add_(share);
    }
  }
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
          at::tensor(keys, at::kLong).to(options.device()),
          at::tensor(bias, at::kDouble).view({-1, points.size()}).t().to(options),
          {}};
}

at::Tensor mark_kept_on_cpu(const AttentionSettings& settings, int64_t batch, const DropoutBlock& block) {
  const at::Tensor kept = at::empty({batch, settings.heads, block.queries, block.keys}, at::kFloat);
  auto* const data = kept.mutable_data_ptr<float>();
  const auto seed = hash_seed(settings).item<int64_t>();
  for_ranges(torch_executor(), kept.numel() / block.keys, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t start = block.row_start(row);
      for (int64_t key = 0; key < block.keys; ++key) {
        data[row * block.keys + key] = static_cast<float>(block.keeps(seed, start + key));
      }
    }
  });
  return kept;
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
    bad.logical_or_(rows.detach().abs().amax({0, 1, 3}).le(kLargestGoodValue).logical_not());
  return bad;
}

// A weight of 0 does not cancel a NaN, so near a bad value each query is a block with only its own keys.
void for_each_local_block(const AttentionPlan& plan, const Operands& operands,
                          const std::function<void(const Block&)>& visit) {
  const at::TensorOptions options = operands.of_queries[0].options();
  const at::Tensor bad_queries = bad_points(operands.of_queries);
  const at::Tensor bad_keys = bad_points(operands.of_keys);
  for (int64_t ring = 0; ring < plan.spec.out_grid.nlat(); ++ring) {
    for (const Range points : cut({0, plan.spec.out_grid.nlon()}, kLocalBlockQueries)) {
      const Block block = local_block(plan, ring, points, options);
      if (has_values(bad_keys) &&
          block.of_queries(bad_queries).any().logical_or(block.of_keys(bad_keys).any()).item<bool>()) {
        for (const Range point : cut(points, 1)) visit(local_block(plan, ring, point, options));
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
  if (like.size(0) == 0) return;
  if (plan.footprint) return for_each_local_block(plan, operands, visit);
  Block block;
  block.bias =
      global.log_weights.defined() ? global.log_weights : log_weights(plan.spec.in_grid, like.options());
  const int64_t keys = block.bias.numel();
  const int64_t step = std::max<int64_t>(global.scores / (like.size(0) * settings.heads * keys), 1);
  for (int64_t q = 0; q < out.points(); q += step) {
    block.queries = {q, std::min(q + step, out.points())};
    if (settings.dropout > 0) {
      const DropoutBlock weights{settings.dropout, out.points(), q, block.queries.size(), keys};
      const at::Tensor kept =
          global.mark_kept ? global.mark_kept(weights) : mark_kept_on_cpu(settings, like.size(0), weights);
      block.keep = kept.to(like.options()).mul_(settings.dropout < 1 ? 1 / (1 - settings.dropout) : 0);
    }
    visit(block);
  }
}

at::Tensor summable_rows(const at::Tensor& field, int64_t heads) {
  return split_heads(field.to(sum_type(field.scalar_type())), heads);
}

Qkv summable_rows(const Qkv& fields, int64_t heads) {
  return {summable_rows(fields[0], heads), summable_rows(fields[1], heads), summable_rows(fields[2], heads)};
}

at::Tensor scores_of(const Qkv& rows, const Block& block, double scale) {
  return (rows[0] * scale).matmul(rows[1].mT()).add_(block.bias);
}

Qkv block_gradients(const at::Tensor& grad, const Qkv& rows, const Block& block, double scale) {
  const at::Tensor weights = scores_of(rows, block, scale).softmax(-1);
  const at::Tensor used = block.dropped(weights);
  const at::Tensor products = used * grad.matmul(rows[2].mT());
  const at::Tensor grad_scores = products.addcmul(weights, products.sum(-1, /*keepdim=*/true), -1);
  return {grad_scores.matmul(rows[1]) * scale, grad_scores.mT().matmul(rows[0] * scale),
          used.mT().matmul(grad)};
}

}  // namespace

at::Tensor split_heads(const at::Tensor& field, int64_t heads) {
  return field.flatten(2).unflatten(1, {heads, -1}).mT();
}

at::Tensor join_heads(const at::Tensor& rows, const Grid& grid) {
  return rows.transpose(1, 2).flatten(2).unflatten(1, {grid.nlat(), grid.nlon()}).permute({0, 3, 1, 2});
}

at::Tensor log_weights(const Grid& grid, const at::TensorOptions& options) {
  return at::tensor(grid.weights(), at::kDouble)
      .log()
      .repeat_interleave(grid.nlon())
      .view({1, 1, 1, -1})
      .to(options);
}

std::tuple<at::Tensor, at::Tensor> attend_in_blocks(const Qkv& inputs, const AttentionSettings& settings,
                                                    const GlobalBlocks& global) {
  const Qkv rows = summable_rows(inputs, settings.heads);
  const at::Tensor output =
      rows[0].new_empty({rows[0].size(0), settings.heads, rows[0].size(kPoints), rows[2].size(3)});
  const at::Tensor log_sum = rows[0].new_empty({rows[0].size(0), settings.heads, rows[0].size(kPoints), 1});
  for_each_block(settings, global, {{rows[0]}, {rows[1], rows[2]}}, [&](const Block& block) {
    const Qkv part = block.of(rows);
    const at::Tensor scores = scores_of(part, block, settings.scale);
    const at::Tensor weights = scores.softmax(-1);
    block.of_queries(output).copy_(block.dropped(weights).matmul(part[2]));
    block.of_queries(log_sum).copy_(scores.amax(-1, /*keepdim=*/true) -
                                    weights.amax(-1, /*keepdim=*/true).log());
  });
  const Grid& grid = settings.plan->spec.out_grid;
  return {join_heads(output, grid), join_heads(log_sum, grid)};
}

Qkv gradients_in_blocks(const at::Tensor& grad_output, const Qkv& inputs, const AttentionSettings& settings,
                        const GlobalBlocks& global) {
  const Qkv rows = summable_rows(inputs, settings.heads);
  const at::Tensor grad = summable_rows(grad_output, settings.heads);
  const Qkv sums{at::zeros_like(rows[0]), at::zeros_like(rows[1]), at::zeros_like(rows[2])};
  for_each_block(settings, global, {{rows[0], grad}, {rows[1], rows[2]}}, [&](const Block& block) {
    const Qkv shares = block_gradients(block.of_queries(grad), block.of(rows), block, settings.scale);
    for (size_t i = 0; i < 3; ++i) block.add(i, shares[i], sums[i]);
  });
  const AttentionPlan& plan = *settings.plan;
  return {join_heads(sums[0], plan.spec.out_grid), join_heads(sums[1], plan.spec.in_grid),
          join_heads(sums[2], plan.spec.in_grid)};
}

std::array<at::Tensor, 4> second_derivatives_in_blocks(const at::Tensor& grad_output, const Qkv& inputs,
                                                       const Qkv& tangents,
                                                       const AttentionSettings& settings) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const bool differentiable = at::GradMode::is_enabled();
  const Qkv rows = summable_rows(inputs, settings.heads);
  const at::Tensor grad = summable_rows(grad_output, settings.heads);
  Qkv directions;
  for (size_t i = 0; i < 3; ++i) {
    directions[i] =
        tangents[i].defined() ? summable_rows(tangents[i], settings.heads) : at::zeros_like(rows[i]);
  }
  std::array<at::Tensor, 4> sums{at::zeros_like(rows[0]), at::zeros_like(rows[1]), at::zeros_like(rows[2]),
                                 at::zeros_like(grad)};

  GlobalBlocks global;
  if (was_drawn_by_fused_kernel(settings)) {
    global.mark_kept = [&](const DropoutBlock& block) {
      return recover_kept_weights(inputs, settings, block);
    };
  }
  const Operands operands{{rows[0], directions[0], grad}, {rows[1], rows[2], directions[1], directions[2]}};
  for_each_block(settings, global, operands, [&](const Block& block) {
    // Each slice is a node of its own, so these are partial derivatives even if the inputs are one tensor.
    const auto variable = [&](const at::Tensor& slice) {
      return differentiable && slice.requires_grad() ? slice : slice.detach().requires_grad_();
    };
    const Qkv part = block.of(rows);
    const Qkv direction = block.of(directions);
    const std::vector<at::Tensor> at{variable(part[0]), variable(part[1]), variable(part[2]),
                                     variable(block.of_queries(grad))};
    const Qkv first = [&] {
      const at::AutoGradMode record(true);
      return block_gradients(at[3], {at[0], at[1], at[2]}, block, settings.scale);
    }();
    const auto second =
        torch::autograd::grad({first.begin(), first.end()}, at, {direction.begin(), direction.end()},
                              /*retain_graph=*/differentiable, /*create_graph=*/differentiable);
    for (size_t i = 0; i < 4; ++i) block.add(i % 3, second[i], sums[i]);
  });

  for (size_t i = 0; i < 4; ++i) {
    const Grid& grid = i % 3 == 0 ? settings.plan->spec.out_grid : settings.plan->spec.in_grid;
    sums[i] = join_heads(sums[i], grid).to(grad_output.scalar_type());
  }
  return sums;
}

}  // namespace discosphere::detail
