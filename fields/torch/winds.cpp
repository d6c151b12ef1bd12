// At colatitude θ and longitude λ,
//
//   east = (−sin λ, cos λ, 0),    north = (−cos θ cos λ, −cos θ sin λ, sin θ).
//
// North's horizontal part points along (cos λ, sin λ, 0), "outward" from the axis.
#include <discosphere/fields/winds.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/plan_table.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/fields/wind_plan.h>

#include <ATen/TensorOperators.h>
#include <torch/library.h>

namespace discosphere {
namespace detail {
namespace {

using Components = std::initializer_list<std::pair<const char*, const at::Tensor&>>;

// On the components' device and in the type of their sums, so that each result is rounded once.
std::array<at::Tensor, WindPlan::kAngleFunctions> angle_functions_for(Components components,
                                                                      std::string_view spec) {
  static const auto handle = find_operator<PlanTableSignature>("discosphere::angle_functions");
  const auto plan = plan_of_json<WindPlan>(spec);
  const auto& [first_name, first] = *components.begin();
  check_ends_in_grid(first, first_name, plan->spec.grid);
  for (const auto& [name, component] : components) {
    check_floating(component, name);
    TORCH_CHECK(component.dtype() == first.dtype() && component.device() == first.device(), name, " is ",
                component.scalar_type(), " on ", component.device(), " and ", first_name, " is ",
                first.scalar_type(), " on ", first.device(),
                "; expected one type and device, so convert one of them");
    TORCH_CHECK(component.sym_sizes() == first.sym_sizes(), name, " has shape ", component.sym_sizes(),
                "; expected ", first.sym_sizes(), ", as ", first_name, " has");
  }
  return unpack<WindPlan::kAngleFunctions>(handle.call(unwrapped(first).detach(), spec).unbind());
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> to_cartesian_layer(const at::Tensor& u, const at::Tensor& v,
                                                                  std::string_view spec) {
  const auto [sin_theta, cos_theta, sin_lon, cos_lon] = angle_functions_for({{"u", u}, {"v", v}}, spec);
  const at::ScalarType type = u.scalar_type();
  const at::Tensor outward = v * -cos_theta;
  return {(outward * cos_lon - u * sin_lon).to(type), (outward * sin_lon + u * cos_lon).to(type),
          (v * sin_theta).to(type)};
}

std::tuple<at::Tensor, at::Tensor> from_cartesian_layer(const at::Tensor& x, const at::Tensor& y,
                                                        const at::Tensor& z, std::string_view spec) {
  const auto [sin_theta, cos_theta, sin_lon, cos_lon] =
      angle_functions_for({{"x", x}, {"y", y}, {"z", z}}, spec);
  const at::ScalarType type = x.scalar_type();
  const at::Tensor outward = x * cos_lon + y * sin_lon;
  return {(y * cos_lon - x * sin_lon).to(type), (z * sin_theta - outward * cos_theta).to(type)};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  define_plan_table<WindPlan>(library, "angle_functions");
  library.def("to_cartesian(Tensor u, Tensor v, str spec) -> (Tensor, Tensor, Tensor)",
              {at::Tag::pt2_compliant_tag});
  library.def("from_cartesian(Tensor x, Tensor y, Tensor z, str spec) -> (Tensor, Tensor)",
              {at::Tag::pt2_compliant_tag});
  for (const auto key : {c10::DispatchKey::CompositeImplicitAutograd, kBeforeTransforms}) {
    library.impl("to_cartesian", key, to_cartesian_layer);
    library.impl("from_cartesian", key, from_cartesian_layer);
  }
}

}  // namespace detail

std::tuple<at::Tensor, at::Tensor, at::Tensor> to_cartesian(const at::Tensor& u, const at::Tensor& v,
                                                            const Grid& grid) {
  return detail::to_cartesian_layer(u, v, detail::plan_of_spec<detail::WindPlan>({grid})->json);
}

std::tuple<at::Tensor, at::Tensor> from_cartesian(const at::Tensor& x, const at::Tensor& y,
                                                  const at::Tensor& z, const Grid& grid) {
  return detail::from_cartesian_layer(x, y, z, detail::plan_of_spec<detail::WindPlan>({grid})->json);
}

}  // namespace discosphere
