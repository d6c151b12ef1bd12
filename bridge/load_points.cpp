// How an exported program brings along the user's points, which its specs name only by a digest.
//
// discosphere::load_points hands them to the registry, and returns the number 1. The program multiplies one
// of the layer's tensors by that, so that the layer runs after it, and no compiler drops it.
#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/spec_json.h>
#include <discosphere/bridge/tensors.h>

#include <ATen/ops/ones.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

at::Tensor load_points_meta(const at::Tensor& points, std::string_view /*spec*/, std::string_view /*side*/) {
  return at::ones({}, points.options().dtype(at::kFloat));
}

// A program that was moved to a GPU has its points there.
at::Tensor load_points(const at::Tensor& points, std::string_view spec, std::string_view side) {
  TORCH_CHECK(points.scalar_type() == at::kDouble && points.is_contiguous(), "points is ", points.toString(),
              "; expected the grid's own contiguous float64 tensor");
  const Json fields = Json::parse(spec, nullptr, /*allow_exceptions=*/false);
  TORCH_CHECK(fields.contains(side) && fields.contains("kind"), "spec has no grid \"", side,
              "\"; take it from a layer");
  const Grid grid = read_spec(fields["kind"].is_string() ? fields["kind"].get<std::string>() : "", spec,
                              [&](const Json& all) { return grid_from_json(all.at(side)); });
  if (data_of(grid).kind != GridKind::Points || data_of(grid).points.find() == nullptr) {
    const at::Tensor on_host = points.cpu();
    supply_points(grid, {on_host.const_data_ptr<double>(), static_cast<size_t>(on_host.numel())});
  }
  return load_points_meta(points, spec, side);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("load_points(Tensor points, str spec, str side) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("load_points", c10::kMeta, load_points_meta);
  library.impl("load_points", c10::DispatchKey::CompositeExplicitAutograd, load_points);
  library.impl("load_points", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace discosphere::detail
