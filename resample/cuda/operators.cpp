#include <discosphere/resample/torch/operators.h>

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/resample/cuda/kernels.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>
#include <torch/library.h>

namespace discosphere::detail::gpu {

// What a plan of interpolation or pooling keeps on GPUs.
struct MapTables {
  // By the plan's map on the host, and the type of the sums.
  DeviceTable<std::pair<const SeparableMap*, at::ScalarType>, DeviceMap> maps;
};

namespace {

DeviceAxis upload_axis(TableMemory& memory, const AxisMap& axis, at::ScalarType type) {
  std::vector<int64_t> begin{0};
  std::vector<int64_t> sources;
  std::vector<double> weights;
  for (int64_t target = 0; target < axis.targets(); ++target) {
    for (const AxisMap::Term& term : axis.terms(target)) {
      sources.push_back(term.source);
      weights.push_back(term.weight);
    }
    begin.push_back(std::ssize(sources));
  }
  return {axis.sources(), axis.targets(), memory.upload(begin), memory.upload(sources),
          memory.keep(at::tensor(weights, at::kDouble).to(type)).const_data_ptr()};
}

DeviceMap upload_map(TableMemory& memory, const SeparableMap& map, at::ScalarType type) {
  AxisMap ring_sums(map.ring_sums.sources());
  std::vector<int64_t> ring_sum_of;
  for (int64_t ring = 0; ring < map.ring_sums.targets(); ++ring) {
    const std::span<const AxisMap::Term> terms = map.ring_sums.terms(ring);
    ring_sum_of.push_back(terms.empty() ? -1 : ring_sums.targets());
    if (!terms.empty()) ring_sums.add_target({terms.begin(), terms.end()});
  }
  return {upload_axis(memory, map.level, type), upload_axis(memory, map.lat, type),
          upload_axis(memory, map.lon, type), upload_axis(memory, ring_sums, type),
          memory.upload(ring_sum_of)};
}

template <class AnyPlan>
at::Tensor mapped(const AnyPlan& plan, const SeparableMap& on_host, bool angles, const at::Tensor& input,
                  const at::Tensor& output) {
  if (output.numel() == 0) return output;
  const Call call(input);
  const at::ScalarType type = sum_type(input.scalar_type());
  const DeviceMap& map = call.table(plan, &MapTables::maps, {&on_host, type},
                                    [&](TableMemory& memory) { return upload_map(memory, on_host, type); });
  const at::Tensor dense = as_field(input);
  const Field target = mutable_field_of(output);
  const at::Tensor ring_sums =
      at::empty({target.batch, map.ring_sums.targets, target.channels}, input.options().dtype(type));
  apply_map(call.gpu(), map, angles, field_of(dense), ring_sums.mutable_data_ptr(), target);
  return output;
}

at::Tensor interpolate_gpu(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles) {
  const at::Tensor output = interpolate_meta(input, spec, adjoint, angles);
  const auto plan = interpolation_plan(spec);
  return mapped(*plan, plan->map(adjoint), angles, input, output);
}

at::Tensor pool_gpu(const at::Tensor& input, std::string_view spec, bool adjoint,
                    c10::SymIntArrayRef extents) {
  const at::Tensor output = pool_meta(input, spec, adjoint, extents);
  const auto plan = pool_plan(spec);
  return mapped(*plan, plan->map(pool_extents(extents), adjoint), /*angles=*/false, input, output);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("interpolate", dispatch_key(), interpolate_gpu);
  library.impl("pool", dispatch_key(), pool_gpu);
}

}  // namespace discosphere::detail::gpu
