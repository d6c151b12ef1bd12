// How blocks.h cuts the queries into blocks, and what each block needs: its keys, and a bias and dropout's
// factor for its scores.
#pragma once

#include <discosphere/attention/dropout.h>
#include <discosphere/attention/torch/settings.h>
#include <discosphere/attention/torch/shapes.h>

#include <ATen/TensorOperators.h>

#include <functional>
#include <vector>

namespace discosphere::detail {

// Each is (batch, heads, points, width).
struct QkvRows {
  at::Tensor query;
  at::Tensor key;
  at::Tensor value;
};

struct QueryBlock {
  Range queries;
  at::Tensor keys;  // indices of points; undefined for all
  at::Tensor bias;  // added to the scores
  at::Tensor keep;  // dropout's factor for each weight; undefined without dropout

  at::Tensor of_queries(const at::Tensor& rows) const {
    return rows.slice(kPointAxis, queries.begin, queries.end);
  }
  at::Tensor of_keys(const at::Tensor& rows) const {
    return keys.defined() ? rows.index_select(kPointAxis, keys) : rows.alias();
  }
  QkvRows of(const QkvRows& rows) const {
    return {of_queries(rows.query), of_keys(rows.key), of_keys(rows.value)};
  }
  at::Tensor dropped(const at::Tensor& weights) const { return keep.defined() ? weights * keep : weights; }
};

// The rows that a computation reads.
struct BlockOperands {
  std::vector<at::Tensor> of_queries;
  std::vector<at::Tensor> of_keys;
};

// The log of every input point's weight, as (1, 1, 1, points).
at::Tensor log_weights(const Grid& grid, const at::TensorOptions& options);

// What a GPU sets for global attention, to fill the device and never wait for the host.
struct GlobalBlocks {
  int64_t scores = int64_t{1} << 21;  // per block
  at::Tensor log_weights;             // computed if undefined
  // Returns (batch, heads, queries, keys) float32 ones and zeros. If absent, they follow the settings' seed.
  std::function<at::Tensor(const DropoutBlock&)> mark_kept;
};

// Visits them in the order of their queries.
void for_each_block(const AttentionSettings& settings, const GlobalBlocks& global,
                    const BlockOperands& operands, const std::function<void(const QueryBlock&)>& visit);

}  // namespace discosphere::detail
