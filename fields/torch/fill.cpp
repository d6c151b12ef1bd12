#include <discosphere/fields/fill.h>

#include <discosphere/basis/warnings.h>
#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/masks.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/disco/torch/operators.h>
#include <discosphere/fields/torch/operators.h>
#include <discosphere/support/warning.h>

#include <ATen/ops/ones.h>
#include <torch/library.h>

namespace discosphere {
namespace detail {
namespace {

at::Tensor fill_layer(const at::Tensor& input, const at::Tensor& mask, std::string_view spec) {
  const auto plan = plan_of_json<FillPlan>(spec);
  const Grid& grid = plan->spec.grid;
  check_field(with_two_axes(input, "input", grid), "input", size_of(grid).nlat, size_of(grid).nlon);
  return fill_holes(input, mask, [&](const at::Tensor& field, const at::Tensor& weight) {
    return with_grid_axes(
        conv_operator(with_two_axes(field, "input", grid), weight, std::nullopt, plan->disk_means->json,
                      std::nullopt, weight.sym_size(0).guard_int(__FILE__, __LINE__),
                      name_of(FillPlan::kAlgorithm)),
        grid);
  });
}

std::shared_ptr<const FillPlan> prepared_plan(const FillOptions& options) {
  auto plan = plan_of_spec<FillPlan>({options.grid(), options.cutoff()});
  plan->prepare();
  return plan;
}

}  // namespace

at::Tensor fill_holes(const at::Tensor& input, const at::Tensor& mask,
                      c10::function_ref<at::Tensor(const at::Tensor&, const at::Tensor&)> convolve) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const auto over_disks = [&](const at::Tensor& field) {
    return convolve(field, at::ones_symint({field.sym_size(1), 1, 1}, field.options()));
  };
  check_mask(mask, input);
  const at::Tensor valid = hidden(input, mask);
  const at::Tensor means = ValidMean(mask, input.dim() - 2, over_disks).of_hidden(valid);
  return hidden(means.to(input.scalar_type()), mask.logical_not()).add(valid);
}

const char* changed_fill_option(const FillOptions& built, const FillOptions& now) {
  return first_changed({{"grid", built.grid() == now.grid()}, {"cutoff", built.cutoff() == now.cutoff()}});
}

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.def("fill(Tensor input, Tensor mask, str spec) -> Tensor", {at::Tag::pt2_compliant_tag});
  library.impl("fill", c10::DispatchKey::CompositeImplicitAutograd, fill_layer);
  library.impl("fill", kBeforeTransforms, fill_layer);
}

}  // namespace detail

at::Tensor fill(const at::Tensor& input, const at::Tensor& mask, const FillOptions& options) {
  const auto plan = detail::prepared_plan(options);
  if (plan->is_first_to_warn()) detail::warn(detail::cutoff_warning(options.cutoff()));
  return detail::laid_out(detail::fill_layer(input, mask, plan->json), options.memory_format(), input);
}

FillImpl::FillImpl(FillOptions options) : options(std::move(options)) { FillImpl::reset(); }

at::Tensor FillImpl::forward(const at::Tensor& input, const at::Tensor& mask) {
  fixed_.check(options);
  return detail::laid_out(detail::fill_layer(input, mask, plan_->json), options.memory_format(), input);
}

void FillImpl::reset() {
  const auto earlier = std::exchange(plan_, detail::prepared_plan(options));
  // A clone does not warn again.
  if (plan_ != earlier) detail::warn(detail::cutoff_warning(options.cutoff()));
  fixed_.remember(options, detail::changed_fill_option);
}

void FillImpl::pretty_print(std::ostream& stream) const {
  stream << "discosphere::Fill(" << options.grid() << ", cutoff=" << options.cutoff() << ')';
}

}  // namespace discosphere
