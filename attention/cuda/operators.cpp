// Neighbourhood attention runs on our fused kernels, and global attention on LibTorch's. What neither takes
// goes to cuBLAS, a block of queries at a time.
#include <discosphere/attention/cuda/global.h>
#include <discosphere/attention/cuda/kernels.h>
#include <discosphere/attention/cuda/planner.h>
#include <discosphere/attention/cuda/tables.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/blocks.h>
#include <discosphere/attention/torch/conditioning.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/printed_plan.h>
#include <discosphere/attention/torch/random_state.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/attention/torch/tangent.h>
#include <discosphere/attention/torch/unread_points.h>
#include <discosphere/bridge/cuda/call.h>
#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/bridge/masked_operators.h>

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

bool heads_fit_a_warp(const Qkv& inputs, const AttentionSettings& settings) {
  return std::max(inputs[1].size(1), inputs[2].size(1)) / settings.heads <= kMaxHeadWidth;
}

bool has_local_kernels(const Qkv& inputs, const AttentionSettings& settings) {
  return settings.plan->is_local() && heads_fit_a_warp(inputs, settings);
}

// Every target point has the same runs: all source rings, whole.
Tiling whole_sphere_tiling(TableMemory& memory, GridSize source, GridSize target, int64_t thread_groups) {
  const auto small = [](int64_t value) { return static_cast<int32_t>(value); };
  std::vector<RingRun> runs(source.nlat);
  for (int64_t ring = 0; ring < source.nlat; ++ring) runs[ring] = {small(ring), 0, small(source.nlon), 0};
  std::vector<Tile> tiles;
  for (int64_t ring = 0; ring < target.nlat; ++ring) {
    for (const Range points : cut({0, target.nlon}, thread_groups))
      tiles.push_back({small(ring), small(points.begin), small(points.size()), 1, 0, small(source.nlat)});
  }
  return {.runs = memory.upload(runs),
          .tiles = memory.upload(tiles),
          .tile_count = std::ssize(tiles),
          .rings = {0, target.nlat},
          .source = source,
          .target = target,
          .phases = 1,
          .shift = 0,
          .tap_step = 0};
}

GlobalBlocks global_blocks(const Call& call, const at::Tensor& query, const AttentionSettings& settings) {
  const AttentionPlan& plan = *settings.plan;
  const at::ScalarType type = sum_type(query.scalar_type());
  GlobalBlocks global;
  global.scores =
      call.gpu().l2_bytes;  // 200 MB on an H100: each launch outlasts the host's work for the next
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

// Our own kernels. They can also go over the whole sphere, though without tensor cores.
class LocalAttention {
 public:
  LocalAttention(const Call& call, const Qkv& inputs, const AttentionSettings& settings)
      : call_(call),
        plan_(*settings.plan),
        inputs_{as_field(inputs[0]), as_field(inputs[1]), as_field(inputs[2])},
        valid_(dense_key_mask(settings, settings.heads)),
        arguments_{settings.heads,       settings.scale,       ring_log_weights(),   field_of(inputs_[0]),
                   field_of(inputs_[1]), field_of(inputs_[2]), flags_or_null(valid_)},
        kernels_(plan_attention(
            call.gpu(), plan_,
            {settings.heads, inputs[1].size(1) / settings.heads, inputs[2].size(1) / settings.heads},
            element_of(inputs[0]))) {}

  TensorPair forward() const {
    const auto [output, log_sum] = empty_results(inputs_, arguments_.heads);
    if (kernels_.tiled_forward) {
      attend_tiled(call_.gpu(), arguments_, tiling(/*over_keys=*/false, /*tiled=*/true),
                   mutable_field_of(output), mutable_field_of(log_sum));
    } else {
      attend(call_.gpu(), arguments_, walk(/*over_keys=*/false), mutable_field_of(output),
             mutable_field_of(log_sum));
    }
    return {output, log_sum};
  }

  at::Tensor tangent(const Qkv& tangents) const {
    const Qkv dense{as_field(tangents[0]), as_field(tangents[1]), as_field(tangents[2])};
    at::Tensor result = empty_output_tangent(inputs_);
    attend_tangent(call_.gpu(), arguments_, walk(/*over_keys=*/false),
                   {field_of(dense[0]), field_of(dense[1]), field_of(dense[2]), mutable_field_of(result)});
    return result;
  }

  Qkv backward(const at::Tensor& grad_output, const at::Tensor& output) const {
    const bool scatters = kernels_.scatters;
    const auto gradient = [&](const at::Tensor& input, bool summed) {
      return summed ? empty_field(input.sym_sizes(), sum_options(input)).zero_() : empty_field_like(input);
    };
    Qkv grads{gradient(inputs_[0], false), gradient(inputs_[1], scatters), gradient(inputs_[2], scatters)};
    write_gradients(grad_output, output, grads, /*only_if=*/nullptr);
    return grads;
  }

  // Overwrites dense, channels-last gradients if `flag` is true, without waiting for it.
  void redo_backward_if(const at::Tensor& flag, const at::Tensor& grad_output, const at::Tensor& output,
                        const Qkv& grads) const {
    write_gradients(grad_output, output, grads, flag.const_data_ptr<bool>());
  }

 private:
  void write_gradients(const at::Tensor& grad_output, const at::Tensor& output, const Qkv& grads,
                       const bool* only_if) const {
    const at::Tensor dense_output = as_field(output);
    const at::Tensor dense_grad = as_field(grad_output);
    const at::Tensor scratch = at::empty({output.numel() / output.size(1), arguments_.heads, kSoftmaxNumbers},
                                         sum_options(inputs_[0]));
    const AttentionBackward fields{field_of(dense_output),
                                   field_of(dense_grad),
                                   scratch.mutable_data_ptr(),
                                   mutable_field_of(grads[0]),
                                   mutable_field_of(grads[1]),
                                   mutable_field_of(grads[2]),
                                   only_if};
    if (kernels_.tiled_backward) {
      return attend_backward_tiled(call_.gpu(), arguments_, tiling(/*over_keys=*/false, /*tiled=*/true),
                                   tiling(/*over_keys=*/true, /*tiled=*/true), fields);
    }
    const Walk queries = walk(/*over_keys=*/false);
    if (kernels_.scatters) return attend_backward_scattering(call_.gpu(), arguments_, queries, fields);
    attend_backward_gathering(call_.gpu(), arguments_, queries, walk(/*over_keys=*/true), fields);
  }

  const void* ring_log_weights() const {
    const at::ScalarType type = sum_type(inputs_[0].scalar_type());
    return call_.table(plan_, &AttentionTables::ring_log_weights, type, [&](TableMemory& memory) {
      const Grid& keys = plan_.spec.in_grid;
      const at::Tensor logs = plan_.is_flat() ? at::tensor(log_areas(keys), at::kDouble)
                                              : at::tensor(keys.weights(), at::kDouble).log();
      return memory.keep(logs.to(type)).const_data_ptr();
    });
  }

  Walk walk(bool over_keys) const {
    if (!plan_.is_flat()) return tiling(over_keys, /*tiled=*/false);
    const int64_t keys = plan_.spec.in_grid.npoints();
    const int64_t queries = plan_.spec.out_grid.npoints();
    const auto upload = [&](TableMemory& memory) {
      return upload_neighbors(memory, plan_.neighbors(over_keys));
    };
    return PointWalk{call_.table(plan_, &AttentionTables::neighbors, over_keys, upload),
                     over_keys ? queries : keys, over_keys ? keys : queries};
  }

  const Tiling& tiling(bool over_keys, bool tiled) const {
    const TileOptions options = tiled ? HeadTile::kOptions : attention_tile_options(arguments_);
    return call_.table(plan_, &AttentionTables::tilings, {over_keys, options}, [&](TableMemory& memory) {
      if (!plan_.footprint) {
        const GridSize keys = size_of(plan_.spec.in_grid);
        const GridSize queries = size_of(plan_.spec.out_grid);
        return whole_sphere_tiling(memory, over_keys ? queries : keys, over_keys ? keys : queries,
                                   options.thread_groups);
      }
      const Footprint& of_queries = *plan_.footprint;
      const Footprint footprint = over_keys ? of_queries.reversed() : of_queries;
      const TilingTables tables = make_tiling_tables(footprint, all_rings(footprint.target()),
                                                     all_rings(footprint.source()), options);
      return upload_tilings(memory, footprint, tables).front();
    });
  }

  const Call& call_;
  const AttentionPlan& plan_;
  Qkv inputs_;
  at::Tensor valid_;
  AttentionArguments arguments_;
  AttentionKernels kernels_;
};

TensorPair attention_gpu(const OptionalTensor& mask, const at::Tensor& query, const at::Tensor& key,
                         const at::Tensor& value, std::string_view spec, int64_t heads, double scale,
                         double dropout, const OptionalTensor& seed) {
  const Qkv inputs{query, key, value};
  const AttentionSettings settings = checked_settings(mask, inputs, spec, heads, scale, dropout, seed);
  if (query.numel() == 0) return empty_results(inputs, heads);
  const Call call(query);
  if (has_local_kernels(inputs, settings)) return LocalAttention(call, inputs, settings).forward();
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
    grads = LocalAttention(call, inputs, settings).backward(grad_output, output);
  } else if (fuses && has_global_kernels(inputs, settings)) {
    grads = global_gradients(call, grad_output, inputs, output, log_sum, settings);
    if (dropout == 0) {
      LocalAttention(call, inputs, settings)
          .redo_backward_if(has_large_scores(log_sum, grad_output.scalar_type()), grad_output, output, grads);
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
  return LocalAttention(call, inputs, settings).tangent(tangents);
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
