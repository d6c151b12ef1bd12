#include <discosphere/attention/cuda/local.h>

#include <discosphere/attention/cuda/kernels.h>
#include <discosphere/attention/cuda/planner.h>
#include <discosphere/attention/cuda/tables.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/shapes.h>
#include <discosphere/attention/torch/tangent.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

namespace discosphere::detail::gpu {
namespace {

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

}  // namespace

bool heads_fit_a_warp(const Qkv& inputs, const AttentionSettings& settings) {
  return std::max(inputs[1].size(1), inputs[2].size(1)) / settings.heads <= kMaxHeadWidth;
}

bool has_local_kernels(const Qkv& inputs, const AttentionSettings& settings) {
  return settings.plan->is_local() && heads_fit_a_warp(inputs, settings);
}

TensorPair attend_locally(const Call& call, const Qkv& inputs, const AttentionSettings& settings) {
  return LocalAttention(call, inputs, settings).forward();
}

at::Tensor local_tangent(const Call& call, const Qkv& inputs, const Qkv& tangents,
                         const AttentionSettings& settings) {
  return LocalAttention(call, inputs, settings).tangent(tangents);
}

Qkv local_gradients(const Call& call, const at::Tensor& grad_output, const Qkv& inputs,
                    const at::Tensor& output, const AttentionSettings& settings) {
  return LocalAttention(call, inputs, settings).backward(grad_output, output);
}

void redo_gradients_if(const Call& call, const at::Tensor& flag, const at::Tensor& grad_output,
                       const Qkv& inputs, const at::Tensor& output, const AttentionSettings& settings,
                       const Qkv& grads) {
  LocalAttention(call, inputs, settings).redo_backward_if(flag, grad_output, output, grads);
}

}  // namespace discosphere::detail::gpu
