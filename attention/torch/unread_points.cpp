#include <discosphere/attention/torch/unread_points.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/support/bad_values.h>

#include <ATen/ops/empty.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

at::Tensor empty_flags(const Grid& grid, const at::TensorOptions& options) {
  return at::empty({1, 1, size_of(grid).nlat, size_of(grid).nlon}, options.dtype(at::kBool));
}

at::Tensor points_with_area_meta(const at::Tensor& after, std::string_view spec, bool of_keys) {
  const auto plan = attention_plan(spec);
  return empty_flags(of_keys ? plan->spec.in_grid : plan->spec.out_grid, after.options());
}

at::Tensor points_with_area_cpu(const at::Tensor& /*after*/, std::string_view spec, bool of_keys) {
  return flags_of_area(*attention_plan(spec), of_keys);
}

at::Tensor points_with_area(const at::Tensor& after, std::string_view spec, bool of_keys) {
  static const auto handle = find_operator<decltype(points_with_area)>("discosphere::points_with_area");
  return handle.call(unwrapped(after).detach(), spec, of_keys);
}

}  // namespace

at::Tensor flags_of_area(const AttentionPlan& plan, bool of_keys) {
  const Grid& grid = of_keys ? plan.spec.in_grid : plan.spec.out_grid;
  const at::Tensor flags = empty_flags(grid, at::kCPU);
  std::ranges::transform(grid_points(grid).areas(), flags.mutable_data_ptr<bool>(),
                         [](double area) { return area > 0; });
  return flags;
}

Qkv without_unread_points(const Qkv& fields, AttentionSettings& settings, const at::Tensor& after) {
  const AttentionPlan& plan = *settings.plan;
  // With the channels last, so that the results have them last.
  const auto chosen = [](const at::Tensor& keeps, const at::Tensor& field, const auto& otherwise) {
    return field.movedim(1, -1).where(keeps.movedim(1, -1), otherwise).movedim(-1, 1);
  };
  auto [query, key, value] = fields;
  if (may_have_zero_areas(plan.spec.out_grid)) {
    // Strictly below, since the limit is infinite in float16.
    const at::Tensor is_good = query.detach().abs().lt(kLargestGoodValue);
    query = chosen(is_good.logical_or(points_with_area(after, plan.json, /*of_keys=*/false)), query, 0);
  }
  at::Tensor is_read = only_if(!plan.is_local(), or_undefined(settings.mask));
  if (may_have_zero_areas(plan.spec.in_grid)) {
    is_read = points_with_area(after, plan.json, /*of_keys=*/true);
    if (present(settings.mask)) settings.mask = is_read = is_read.logical_and(*settings.mask);
  }
  if (is_read.defined()) {
    const at::Tensor first = is_read.flatten(2).to(at::kByte).argmax(2, /*keepdim=*/true);
    const auto filled = [&](const at::Tensor& field) {
      const at::Tensor index = first.expand_symint({field.sym_size(0), field.sym_size(1), 1});
      return chosen(is_read, field, field.detach().flatten(2).gather(2, index).mT().unsqueeze(1));
    };
    key = filled(fields[1]);
    value = fields[2].is_same(fields[1]) ? key : filled(fields[2]);
  }
  return {query, key, value};
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("points_with_area(Tensor after, str spec, bool of_keys) -> Tensor",
              {at::Tag::pt2_compliant_tag});
  library.impl("points_with_area", c10::kMeta, points_with_area_meta);
  library.impl("points_with_area", c10::kCPU, points_with_area_cpu);
  library.impl("points_with_area", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace discosphere::detail
