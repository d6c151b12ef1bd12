#include <discosphere/harmonics/quadrature.h>

#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/plan_table.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/harmonics/quadrature_plan.h>

#include <ATen/ops/where.h>
#include <torch/library.h>

namespace discosphere {
namespace detail {
namespace {

const char* changed_quadrature_option(const QuadratureOptions& built, const QuadratureOptions& now) {
  return first_changed(
      {{"grid", built.grid() == now.grid()}, {"normalize", built.normalize() == now.normalize()}});
}

std::shared_ptr<const QuadraturePlan> quadrature_plan(const QuadratureOptions& options) {
  return plan_of_spec<QuadraturePlan>({options.grid(), options.normalize()});
}

at::Tensor quadrature_layer(const at::Tensor& input, std::string_view spec) {
  static const auto handle = find_operator<PlanTableSignature>("discosphere::quadrature_weights");
  const auto plan = plan_of_json<QuadraturePlan>(spec);
  const Grid& grid = plan->spec.grid;
  TORCH_CHECK(input.defined() && input.layout() == at::kStrided, "input is ", input.toString(),
              "; expected a dense tensor");
  // As in torch-harmonics, a regular grid also takes one ring or one longitude for all.
  const auto fits = [&](int64_t axis, int64_t size) {
    return input.sym_size(axis) == size || input.sym_size(axis) == 1;
  };
  const bool broadcasts =
      grid.is_regular() && input.dim() >= 2 && fits(-2, grid.nlat()) && fits(-1, grid.nlon());
  if (!broadcasts) check_last_axes(input, "input", grid.shape());

  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor weights = handle.call(unwrapped(input).detach(), spec);
  at::Tensor terms = keeping_layout(input);
  if (grid.is_regular()) {
    terms = terms.sum(-1, false, c10::promoteTypes(input.scalar_type(), at::kFloat));
    if (input.sym_size(-1) == 1) terms = terms.mul(grid.nlon());
  }
  if (may_have_zero_areas(grid)) terms = at::where(weights.gt(0), terms, 0);
  at::Tensor integral = terms.mul(weights).sum(at::IntArrayRef({-2, -1}).slice(2 - weights.dim()));
  while (integral.dim() < 2) integral = integral.unsqueeze(0);
  return integral;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  define_plan_table<QuadraturePlan>(library, "quadrature_weights");
  library.def("quadrature(Tensor input, str spec) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("quadrature", c10::DispatchKey::CompositeImplicitAutograd, quadrature_layer);
  library.impl("quadrature", kBeforeTransforms, quadrature_layer);
}

}  // namespace detail

at::Tensor quadrature(const at::Tensor& input, const QuadratureOptions& options) {
  return detail::quadrature_layer(input, detail::quadrature_plan(options)->json);
}

QuadratureImpl::QuadratureImpl(QuadratureOptions options) : options(std::move(options)) {
  QuadratureImpl::reset();
}

at::Tensor QuadratureImpl::forward(const at::Tensor& input) {
  fixed_.check(options);
  return detail::quadrature_layer(input, plan_->json);
}

void QuadratureImpl::reset() {
  plan_ = detail::quadrature_plan(options);
  fixed_.remember(options, detail::changed_quadrature_option);
}

void QuadratureImpl::pretty_print(std::ostream& stream) const {
  stream << "discosphere::Quadrature(" << options.grid()
         << ", normalize=" << (options.normalize() ? "true" : "false") << ')';
}

}  // namespace discosphere
