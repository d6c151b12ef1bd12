// The fused kernels are called by name: scaled_dot_product_attention would silently fall back to an N×N
// matrix where they do not apply.
#include <discosphere/attention/cpu/global.h>

#include <discosphere/attention/cpu/dropout.h>
#include <discosphere/attention/cpu/views.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/query_blocks.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/bridge/threads.h>

#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu.h>
#include <ATen/ops/_scaled_dot_product_flash_attention_for_cpu_backward.h>
#include <ATen/ops/constant_pad_nd.h>

namespace discosphere::detail {
namespace {

// The kernels need keys and values of one width. Channels of zeros change neither scores nor outputs.
class PaddedHeads {
 public:
  PaddedHeads(const Qkv& inputs, int64_t heads)
      : heads_(heads), width_(std::max(inputs[0].size(1), inputs[2].size(1)) / heads) {}

  at::Tensor pad(const at::Tensor& field) const {
    at::Tensor rows = split_heads(field, heads_);
    if (rows.size(3) == width_ && rows.stride(3) == 1) return rows;
    return at::constant_pad_nd(rows, {0, width_ - rows.size(3)}).contiguous();
  }

  at::Tensor unpad(const at::Tensor& rows, const at::Tensor& like, const Grid& grid) const {
    return join_heads(rows.narrow(3, 0, like.size(1) / heads_), grid);
  }

 private:
  int64_t heads_;
  int64_t width_;
};

at::Tensor log_areas_of(const Qkv& inputs, const AttentionSettings& settings) {
  return masked_log_weights(log_weights(settings.plan->spec.in_grid, inputs[0].options()), settings);
}

// Holds the tensors that the kernels' arguments point into.
struct DropoutCall {
  at::Tensor seeds;
  at::Tensor log_areas;
  AttentionInputs inputs;
  Dropout dropout;

  DropoutCall(const Qkv& fields, const AttentionSettings& settings)
      : seeds(hash_seeds(settings).cpu().contiguous()),
        log_areas(log_areas_of(fields, settings).expand({fields[0].size(0), -1, -1, -1}).contiguous()),
        inputs(kernel_inputs(fields, settings, /*valid=*/{})),
        dropout{settings.dropout,
                {seeds.const_data_ptr<int64_t>(), static_cast<size_t>(seeds.numel())},
                log_areas.const_data_ptr()} {}
};

}  // namespace

TensorPair attend_globally(const Qkv& inputs, const AttentionSettings& settings) {
  if (settings.dropout > 0) {
    const DropoutCall call(inputs, settings);
    const auto [output, log_sum] = empty_results(inputs, settings.heads);
    attend_with_dropout(call.inputs, call.dropout, mutable_field_of(output), mutable_field_of(log_sum),
                        flushing_executor());
    return {output, log_sum};
  }
  const AttentionPlan& plan = *settings.plan;
  const PaddedHeads heads(inputs, settings.heads);
  const auto [output, log_sum] = at::_scaled_dot_product_flash_attention_for_cpu(
      heads.pad(inputs[0]), heads.pad(inputs[1]), heads.pad(inputs[2]), /*dropout_p=*/0, /*is_causal=*/false,
      log_areas_of(inputs, settings), settings.scale);
  return {heads.unpad(output, inputs[2], plan.spec.out_grid),
          join_heads(log_sum.unsqueeze(3), plan.spec.out_grid)};
}

Qkv global_gradients(const at::Tensor& grad_output, const Qkv& inputs, const at::Tensor& output,
                     const at::Tensor& log_sum, const AttentionSettings& settings) {
  if (settings.dropout > 0) {
    const DropoutCall call(inputs, settings);
    Qkv grads = empty_gradients(inputs, /*shared=*/false);
    attend_backward_with_dropout(call.inputs, call.dropout, field_of(output), field_of(log_sum),
                                 kernel_gradients(grad_output, grads), flushing_executor());
    return grads;
  }
  const AttentionPlan& plan = *settings.plan;
  const PaddedHeads heads(inputs, settings.heads);
  const auto [query, key, value] = at::_scaled_dot_product_flash_attention_for_cpu_backward(
      heads.pad(grad_output), heads.pad(inputs[0]), heads.pad(inputs[1]), heads.pad(inputs[2]),
      heads.pad(output), log_sum.flatten(2), /*dropout_p=*/0, /*is_causal=*/false,
      log_areas_of(inputs, settings), settings.scale);
  return {heads.unpad(query, inputs[0], plan.spec.out_grid), heads.unpad(key, inputs[1], plan.spec.in_grid),
          heads.unpad(value, inputs[2], plan.spec.in_grid)};
}

}  // namespace discosphere::detail
