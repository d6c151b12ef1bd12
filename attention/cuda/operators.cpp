// Neighbourhood attention runs on our fused kernels, and global attention on LibTorch's. What neither takes
// goes to cuBLAS, a block of queries at a time.
#include <discosphere/attention/cuda/global.h>
#include <discosphere/attention/cuda/kernels.h>
#include <discosphere/attention/cuda/local.h>
#include <discosphere/attention/cuda/planner.h>
#include <discosphere/attention/cuda/tables.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/blocks.h>
#include <discosphere/attention/torch/conditioning.h>
#include <discosphere/attention/torch/printed_plan.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/tangent.h>
#include <discosphere/attention/torch/unread_points.h>
#include <discosphere/bridge/cuda/call.h>
#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/bridge/masked_operators.h>

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

GlobalBlocks global_blocks(const Call& call, const at::Tensor& query, const AttentionSettings& settings) {
  const AttentionPlan& plan = *settings.plan;
  const at::ScalarType type = sum_type(query.scalar_type());
  GlobalBlocks global;
  // In float32 these are 200 MB on an H100, so each launch outlasts the host's work for the next.
  global.scores = call.gpu().l2_bytes;
  global.log_weights = call.table(plan, &AttentionTables::point_log_weights, type, [&](TableMemory& memory) {
    return memory.keep(log_weights(plan.spec.in_grid, type));
  });
  if (settings.dropout == 0) return global;
  const at::Tensor seeds = hash_seeds(settings).to(query.device()).contiguous();
  global.mark_kept = [&, seeds](const DropoutBlock& block) {
    at::Tensor kept = at::empty({query.size(0), settings.heads, block.queries, block.keys},
                                query.options().dtype(at::kFloat));
    const int64_t count = kept.numel() / seeds.numel();
    for (int64_t part = 0; part < seeds.numel(); ++part) {
      mark_kept_weights(call.gpu(), block, seeds.const_data_ptr<int64_t>() + part, count,
                        kept.mutable_data_ptr<float>() + part * count);
    }
    return kept;
  };
  return global;
}

TensorPair attention_gpu(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                         const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                         double dropout, const OptionalTensor& seed) {
  const Qkv inputs{query, key, value};
  const AttentionSettings settings = checked_settings(mask, inputs, spec, heads, scale, dropout, seed);
  if (query.numel() == 0) return empty_results(inputs, heads);
  const Call call(query);
  if (has_local_kernels(inputs, settings)) return attend_locally(call, inputs, settings);
  if (dropout == 0 && has_global_kernels(inputs, settings))
    return attend_globally(call, inputs, settings, {});
  const auto [output, log_sum] = attend_in_blocks(inputs, settings, global_blocks(call, query, settings));
  return {as_field(output, query.scalar_type()), as_field(log_sum)};
}

TensorTriple attention_with_dropout_gpu(const OptionalTensor& mask, const at::Tensor& query,
                                        const at::Tensor& key, const at::Tensor& value, std::string_view spec,
                                        int64_t heads, double scale, double dropout, const at::Tensor& seed) {
  const Qkv inputs{query, key, value};
  const AttentionSettings settings = checked_settings(mask, inputs, spec, heads, scale, dropout, seed);
  const Call call(query);
  if (query.numel() == 0 || !has_global_kernels(inputs, settings)) {
    const auto [output, log_sum] = attention_gpu(mask, query, key, value, spec, heads, scale, dropout, seed);
    return {output, log_sum, hashed_random_state(query, settings)};
  }
  const at::Tensor state = empty_random_state(query, settings).zero_();
  const auto [output, log_sum] = attend_globally(call, inputs, settings, state);
  return {output, log_sum, state};
}

TensorTriple attention_backward_gpu(const OptionalTensor& mask, const at::Tensor& grad_output,
                                    at::TensorList list, std::string_view spec, int64_t heads, double scale,
                                    double dropout, const OptionalTensor& seed) {
  const SavedAttention saved = checked_saved(grad_output, list, heads);
  const Qkv& inputs = saved.inputs;
  const AttentionSettings settings =
      checked_backward_settings(mask, inputs, spec, heads, scale, dropout, seed);
  if (grad_output.numel() == 0) return as_results(empty_gradients(inputs, saved.value_is_key), saved);
  const Call call(grad_output);
  const at::Tensor& output = saved.output;
  const at::Tensor& log_sum = saved.log_sum;
  // In deterministic mode the fused backward passes take one thread block per head, or gigabytes. But only
  // they can replay their own dropout.
  const bool fuses =
      dropout > 0 ? is_random_state(seed)
                  : !at::globalContext().deterministicAlgorithms() && heads_fit_a_warp(inputs, settings);
  Qkv grads;
  if (has_local_kernels(inputs, settings)) {
    grads = local_gradients(call, grad_output, inputs, output, settings);
  } else if (fuses && has_global_kernels(inputs, settings)) {
    grads = global_gradients(call, grad_output, inputs, output, log_sum, settings);
    if (dropout == 0) {
      redo_gradients_if(call, has_large_scores(log_sum, grad_output.scalar_type()), grad_output, inputs,
                        output, settings, grads);
    }
  } else {
    grads = gradients_in_blocks(grad_output, inputs, settings, global_blocks(call, inputs[0], settings));
  }
  return as_results(grads, saved);
}

at::Tensor attention_tangent_gpu(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                                 const at::Tensor& value, const at::Tensor& query_tangent,
                                 const at::Tensor& key_tangent, const at::Tensor& value_tangent,
                                 std::string_view spec, int64_t heads, double scale) {
  const Qkv inputs{query, key, value};
  const Qkv tangents{query_tangent, key_tangent, value_tangent};
  const AttentionSettings settings = checked_tangent_settings(mask, inputs, tangents, spec, heads, scale);
  TORCH_CHECK(heads_fit_a_warp(inputs, settings), "a head has ", std::max(key.size(1), value.size(1)) / heads,
              " channels; attention_tangent takes at most ", kMaxHeadWidth, " on a GPU, so use more heads");
  if (query.numel() == 0) return empty_output_tangent(inputs);
  const Call call(query);
  return local_tangent(call, inputs, tangents, settings);
}

at::Tensor points_with_area_gpu(const at::Tensor& after, std::string_view spec, bool of_keys) {
  const auto plan = attention_plan(spec);
  const auto upload = [&](TableMemory& memory) { return memory.keep(flags_of_area(*plan, of_keys)); };
  const Call call(after);
  return call.table(*plan, &AttentionTables::flags_of_area, of_keys, upload).clone();
}

std::optional<std::string> plan_text(const Placement& place, const AttentionPlan& plan, int64_t heads,
                                     int64_t key_channels, int64_t value_channels) {
  const auto gpu = gpu_at(place);
  if (!gpu || !plan.is_local()) return std::nullopt;
  if (std::max(key_channels, value_channels) / heads > kMaxHeadWidth)
    return "matrix products on blocks of queries";
  return describe(
      plan_attention(gpu->first, plan, {heads, key_channels / heads, value_channels / heads}, gpu->second));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  gpu_attention_plan = {plan_text};
  implement_with_mask<attention_gpu>(library, "attention", dispatch_key());
  implement_with_mask<attention_with_dropout_gpu>(library, "attention_with_dropout", dispatch_key());
  implement_with_mask<attention_backward_gpu>(library, "attention_backward", dispatch_key());
  implement_with_mask<attention_tangent_gpu>(library, "attention_tangent", dispatch_key());
  library.impl("points_with_area", dispatch_key(), points_with_area_gpu);
}

}  // namespace discosphere::detail::gpu
