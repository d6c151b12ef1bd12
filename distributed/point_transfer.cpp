// Moves the points of a PointHalo. They travel as rows of (points, batch, channels).
#include <discosphere/distributed/transfer.h>

#include <ATen/ops/tensor.h>
#include <torch/csrc/autograd/custom_function.h>

#include <numeric>

namespace discosphere::detail {
namespace {

struct RowTrade {
  Group group;
  std::vector<int64_t> sent;  // rows for each peer
  std::vector<int64_t> received;
};

// It is linear, and its adjoint sends the rows back.
struct TradeRows : torch::autograd::Function<TradeRows> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& rows,
                            RowTrade trade) {
    check_plain_autograd(rows);
    context->saved_data["trade"] = Kept<RowTrade>::wrap(trade);
    context->save_for_backward({at::empty({0})});  // as in Regroup, for activation checkpointing
    at::Tensor sent = rows.contiguous();
    at::Tensor received = rows.new_empty(
        {std::reduce(trade.received.begin(), trade.received.end()), rows.size(1), rows.size(2)});
    if (rows.size(1) * rows.size(2) > 0) {
      wait_for(backend_of(trade.group, rows.device().type())
                   ->alltoall_base(received, sent, trade.received, trade.sent));
    }
    return received;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& grads) {
    context->get_saved_variables();
    const RowTrade& trade = Kept<RowTrade>::in(context->saved_data["trade"]);
    return {apply(grads[0], RowTrade{trade.group, trade.received, trade.sent}), {}};
  }
};

// The rows at these positions. A list that keeps every row in its place costs no copy.
at::Tensor picked(const at::Tensor& rows, const std::vector<int64_t>& positions, const PointHalo& halo) {
  const std::any& kept = halo.on_devices.get({&positions, rows.device().str()}, [&] {
    const bool keeps_all = std::ssize(positions) == rows.size(0) &&
                           std::ranges::adjacent_find(positions, std::greater_equal()) == positions.end();
    const c10::InferenceMode not_in_inference(false);  // a later call may need to save it for backward
    return std::any(keeps_all ? at::Tensor() : at::tensor(positions, at::kLong).to(rows.device()));
  });
  const auto& indices = std::any_cast<const at::Tensor&>(kept);
  return indices.defined() ? rows.index_select(0, indices) : rows;
}

}  // namespace

at::Tensor with_point_halo(const at::Tensor& block, const Mesh& mesh, const PointHalo& halo) {
  at::Tensor rows = block.flatten(2).permute({2, 0, 1});
  const auto take_step = [&](const Group& group, const PointExchange& exchange) {
    rows = picked(rows, exchange.sent, halo);
    if (group.size() > 1)
      rows = TradeRows::apply(rows, RowTrade{group, exchange.sent_counts, exchange.received_counts});
  };
  take_step(mesh.polar, halo.polar);
  take_step(mesh.azimuth, halo.azimuth);
  return picked(rows, halo.arrival, halo).permute({1, 2, 0}).unsqueeze(2);
}

}  // namespace discosphere::detail
