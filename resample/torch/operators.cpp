#include <discosphere/resample/torch/operators.h>

#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/resample/cpu/kernels.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>

#include <ATen/ops/cat.h>
#include <torch/library.h>

namespace discosphere::detail {

at::Tensor interpolate_meta(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles) {
  const auto plan = interpolation_plan(spec);
  TORCH_CHECK(!angles || (plan->angles && !adjoint),
              "angles is true; expected false for the adjoint, and for a spec whose mode is bilinear");
  const GridSize source = adjoint ? plan->target_size() : plan->source_size();
  const GridSize target = adjoint ? plan->source_size() : plan->target_size();
  check_field(input, "input", source.nlat, source.nlon);
  return empty_field({input.sym_size(0), input.sym_size(1), target.nlat, target.nlon}, input.options());
}

at::Tensor pool_meta(const at::Tensor& input, std::string_view spec, bool adjoint,
                     c10::SymIntArrayRef extents) {
  const auto plan = pool_plan(spec);
  const size_t axes = plan->spec.dimensions == 3 ? 3 : 2;
  check_floating(input, "input");
  TORCH_CHECK(extents.size() == axes && input.sym_sizes().size() == 2 + axes, "input has shape ",
              input.sym_sizes(), " and extents are ", extents, "; expected batch, channels and ", axes,
              " more axes");
  std::vector<c10::SymInt> unpooled{input.sym_size(0), input.sym_size(1)};
  std::vector<c10::SymInt> pooled = unpooled;
  for (size_t i = 0; i < axes; ++i) {
    const size_t axis = 3 - axes + i;
    const Window window = plan->spec.window_along(axis);
    if (extents[i] < window.size) refuse_window(window, axis, c10::str(extents[i]));
    unpooled.push_back(extents[i]);
    pooled.push_back(window.count(extents[i]));
  }
  const c10::SymIntArrayRef expected = adjoint ? pooled : unpooled;
  TORCH_CHECK(input.sym_sizes() == expected, "input has shape ", input.sym_sizes(), "; expected ", expected);
  return empty_field(adjoint ? unpooled : pooled, input.options());
}

std::array<int64_t, 3> pool_extents(c10::SymIntArrayRef extents) {
  const at::IntArrayRef sizes = C10_AS_INTARRAYREF_SLOW(extents);
  return {sizes.size() == 3 ? sizes[0] : 1, sizes[sizes.size() - 2], sizes.back()};
}

namespace {

at::Tensor mapped(const SeparableMap& map, bool angles, const at::Tensor& input, const at::Tensor& output) {
  if (output.numel() == 0) return output;
  const at::Tensor dense = as_field(input);
  apply_map(map, angles, field_of(dense), mutable_field_of(output), torch_executor());
  return output;
}

at::Tensor interpolate_cpu(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles) {
  const at::Tensor output = interpolate_meta(input, spec, adjoint, angles);
  const auto plan = interpolation_plan(spec);
  return mapped(plan->map(adjoint), angles, input, output);
}

at::Tensor pool_cpu(const at::Tensor& input, std::string_view spec, bool adjoint,
                    c10::SymIntArrayRef extents) {
  const at::Tensor output = pool_meta(input, spec, adjoint, extents);
  return mapped(pool_plan(spec)->map(pool_extents(extents), adjoint), /*angles=*/false, input, output);
}

// A ring that holds the mean of `ring`. That of angles is the direction of the mean of their unit vectors.
at::Tensor ring_mean(const at::Tensor& ring, bool angles) {
  if (!angles) return ring.mean(2, /*keepdim=*/true).expand_as(ring);
  const at::Tensor wide = ring.to(sum_type(ring.scalar_type()));
  const at::Tensor mean = wide.sin().sum(2, /*keepdim=*/true).atan2(wide.cos().sum(2, /*keepdim=*/true));
  return mean.to(ring.scalar_type()).expand_as(ring);
}

at::Tensor with_polar_rings(const at::Tensor& input, const InterpolationPlan& plan, bool angles) {
  if (!plan.caller_adds_first_ring && !plan.caller_adds_last_ring) return input;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor rings = keeping_layout(input).permute({0, 2, 3, 1});
  std::vector<at::Tensor> parts{rings};
  if (plan.caller_adds_first_ring) parts.insert(parts.begin(), ring_mean(rings.slice(1, 0, 1), angles));
  if (plan.caller_adds_last_ring) parts.push_back(ring_mean(rings.slice(1, -1), angles));
  return at::cat(parts, 1).permute({0, 3, 1, 2});
}

// `points` is (batch, channels, points).
at::Tensor with_poles(const at::Tensor& points, const InterpolationPlan& plan, bool angles) {
  if (plan.added_poles.count() == 0) return points;
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor rows = points.mT();
  std::vector<at::Tensor> parts{rows};
  for (const std::vector<Range>& ranges : plan.added_poles.rings) {
    if (ranges.empty()) continue;
    std::vector<at::Tensor> pieces;
    for (const Range range : ranges) pieces.push_back(rows.slice(1, range.begin, range.end));
    const at::Tensor ring = at::cat(pieces, 1);
    parts.push_back(ring_mean(ring.unsqueeze(1), angles).select(2, 0));
  }
  return at::cat(parts, 1).mT();
}

at::Tensor interpolate_field(const at::Tensor& field, const InterpolationPlan& plan, bool angles) {
  const auto interpolated = [&](const at::Tensor& source) {
    return interpolate_operator(source, plan.json, /*adjoint=*/false, angles);
  };
  if (!plan.is_flat()) return interpolated(with_polar_rings(field, plan, angles));
  const at::Tensor column = with_poles(keeping_layout(field).flatten(2), plan, angles).unsqueeze(3);
  return interpolated(column).squeeze(3).unflatten(2, plan.spec.out_grid.shape());
}

}  // namespace

at::Tensor on_last_axes(const at::Tensor& stack, int64_t axes,
                        c10::function_ref<at::Tensor(const at::Tensor&)> layer) {
  if (stack.dim() < axes || (stack.dim() == 2 + axes && stack.sym_size(1) != 0)) return layer(stack);

  std::vector<c10::SymInt> shape = stack.sym_sizes().slice(0, stack.dim() - axes).vec();
  const c10::SymInt channels = shape.empty() || shape.back() == 0 ? 1 : shape.back();
  std::vector<c10::SymInt> as_field{c10::multiply_integers(shape) / channels, channels};
  as_field.insert(as_field.end(), stack.sym_sizes().end() - axes, stack.sym_sizes().end());
  const at::Tensor result = layer(keeping_layout(stack).reshape_symint(as_field));
  shape.insert(shape.end(), result.sym_sizes().begin() + 2, result.sym_sizes().end());
  return result.reshape_symint(shape);
}

at::Tensor resample_stack(const at::Tensor& stack, const InterpolationPlan& plan, bool angles) {
  return on_last_axes(stack, std::ssize(plan.spec.in_grid.shape()),
                      [&](const at::Tensor& field) { return interpolate_field(field, plan, angles); });
}

at::Tensor resample_layer(const at::Tensor& input, std::string_view spec) {
  const auto plan = interpolation_plan(spec);
  check_ends_in_grid(input, "input", plan->spec.in_grid);
  return resample_stack(input, *plan, plan->angles);
}

at::Tensor avg_pool_layer(const at::Tensor& input, std::string_view spec) {
  const auto plan = pool_plan(spec);
  const int64_t dimensions = plan->spec.dimensions;
  check_floating(input, "input");
  if (const Grid* const healpix = plan->spec.healpix()) {
    const at::Tensor column = with_two_axes(keeping_layout(input), "input", *healpix).mT();
    return pool_operator(column, spec, /*adjoint=*/false, column.sym_sizes().slice(2)).squeeze(3);
  }
  if (dimensions == 1 && input.dim() == 3)
    return avg_pool_layer(keeping_layout(input).unsqueeze(2), spec).squeeze(2);
  TORCH_CHECK(input.dim() == (dimensions == 3 ? 5 : 4), "input has shape ", input.sym_sizes(), "; expected ",
              dimensions == 3 ? "(batch, channels, level, lat, lon)" : "(batch, channels, lat, lon)",
              dimensions == 1 ? " or (batch, channels, lon)" : "");
  return pool_operator(input, spec, /*adjoint=*/false, input.sym_sizes().slice(2));
}

at::Tensor interpolate_operator(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles) {
  static const auto handle = find_operator<decltype(interpolate_operator)>("discosphere::interpolate");
  return handle.call(input, spec, adjoint, angles);
}

at::Tensor pool_operator(const at::Tensor& input, std::string_view spec, bool adjoint,
                         c10::SymIntArrayRef extents) {
  static const auto handle = find_operator<decltype(pool_operator)>("discosphere::pool");
  return handle.call(input, spec, adjoint, extents);
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("interpolate(Tensor input, str spec, bool adjoint, bool angles) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.def("pool(Tensor input, str spec, bool adjoint, SymInt[] extents) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("interpolate", c10::kMeta, interpolate_meta);
  library.impl("interpolate", c10::kCPU, interpolate_cpu);
  library.impl("pool", c10::kMeta, pool_meta);
  library.impl("pool", c10::kCPU, pool_cpu);
}

}  // namespace discosphere::detail
