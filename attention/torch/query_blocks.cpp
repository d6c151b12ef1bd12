#include <discosphere/attention/torch/query_blocks.h>

#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/support/bad_values.h>

#include <ATen/TensorOperators.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/zeros.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <cmath>
#include <limits>

namespace discosphere::detail {
namespace {

constexpr int64_t kLocalBlockQueries = 64;

// at::tensor would write to a tensor that a transform has wrapped. This one owns its values, because
// a trace keeps it.
template <class T>
at::Tensor constant_tensor(std::vector<T> values) {
  if (values.empty()) return at::zeros({0}, c10::CppTypeToScalarType<T>::value);
  const auto owned = std::make_shared<std::vector<T>>(std::move(values));
  return at::from_blob(
             owned->data(), {std::ssize(*owned)}, [owned](void*) {}, c10::CppTypeToScalarType<T>::value)
      .clone();
}

QueryBlock ring_block(const AttentionPlan& plan, int64_t ring, Range points,
                      const at::TensorOptions& options) {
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
          constant_tensor(keys).to(options.device()),
          constant_tensor(bias).view({-1, points.size()}).t().to(options),
          {}};
}

// A query without keys meets them all, and keeps none.
QueryBlock flat_block(const AttentionPlan& plan, Range points, const at::TensorOptions& options) {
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
  return {points, constant_tensor(keys).to(options.device()),
          constant_tensor(bias).view({points.size(), std::ssize(keys)}).to(options),
          std::ranges::count(keep, 0) > 0 ? constant_tensor(keep).view({-1, 1}).to(options) : at::Tensor()};
}

// Hides keys from a local block. Here too, a query that is left with none meets them all, and keeps none.
QueryBlock under_mask(QueryBlock block, const at::Tensor& mask) {
  constexpr double kNever = -std::numeric_limits<double>::infinity();
  block.bias = block.bias.where(block.of_keys(mask.flatten(2)).unsqueeze(2), kNever);
  const at::Tensor has_keys = block.bias.gt(kNever).any(-1, /*keepdim=*/true);
  block.bias = block.bias.where(has_keys, 0);
  block.keep = block.dropped(has_keys.to(block.bias.scalar_type()));
  return block;
}

// For each point, whether any of these rows has a bad value there.
at::Tensor bad_points(at::TensorList all_rows) {
  at::Tensor bad = at::zeros({1, 1, all_rows[0].size(kPointAxis)}, all_rows[0].options().dtype(at::kBool));
  for (const at::Tensor& rows : all_rows)
    bad = bad.logical_or(rows.detach().abs().amax({0, 1, 3}).le(kLargestGoodValue).logical_not());
  return bad;
}

// A weight of 0 does not cancel a NaN, so near a bad value each query is a block with only its own keys.
void for_each_local_block(const AttentionPlan& plan, const BlockOperands& operands,
                          const std::function<void(const QueryBlock&)>& visit) {
  const at::TensorOptions options = operands.of_queries[0].options();
  const at::Tensor bad_queries = bad_points(operands.of_queries);
  const at::Tensor bad_keys = bad_points(operands.of_keys);
  const bool any_bad = is_known_to_have_any(bad_queries) || is_known_to_have_any(bad_keys);
  const GridSize out =
      plan.is_flat() ? GridSize{1, plan.spec.out_grid.npoints()} : size_of(plan.spec.out_grid);
  for (int64_t ring = 0; ring < out.nlat; ++ring) {
    const auto block_of = [&](Range points) {
      return plan.is_flat() ? flat_block(plan, points, options) : ring_block(plan, ring, points, options);
    };
    for (const Range points : cut({0, out.nlon}, kLocalBlockQueries)) {
      const QueryBlock block = block_of(points);
      if (any_bad && is_known_to_have_any(
                         block.of_queries(bad_queries).any().logical_or(block.of_keys(bad_keys).any()))) {
        for (const Range point : cut(points, 1)) visit(block_of(point));
      } else {
        visit(block);
      }
    }
  }
}

}  // namespace

at::Tensor log_weights(const Grid& grid, const at::TensorOptions& options) {
  if (!grid.is_regular()) return constant_tensor(log_areas(grid)).view({1, 1, 1, -1}).to(options);
  return constant_tensor(grid.weights()).log().repeat_interleave(grid.nlon()).view({1, 1, 1, -1}).to(options);
}

void for_each_block(const AttentionSettings& settings, const GlobalBlocks& global,
                    const BlockOperands& operands, const std::function<void(const QueryBlock&)>& visit) {
  const at::Tensor& like = operands.of_queries[0];
  const AttentionPlan& plan = *settings.plan;
  const GridSize out = size_of(plan.spec.out_grid);
  TORCH_CHECK(!c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE),
              "attention's third derivatives, and the tangent of its tangent, cannot be traced; run them "
              "outside torch.compile, or detach the parameters if they need no gradient");
  if (like.size(0) == 0) return;
  if (plan.is_local()) {
    return for_each_local_block(plan, operands, [&](const QueryBlock& block) {
      visit(present(settings.mask) ? under_mask(block, *settings.mask) : block);
    });
  }
  QueryBlock block;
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

}  // namespace discosphere::detail
