#include <discosphere/disco/conv.h>

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/masks.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/disco/description.h>
#include <discosphere/disco/torch/operators.h>
#include <discosphere/disco/torch/printed_plan.h>
#include <discosphere/support/warning.h>

namespace discosphere {
namespace detail {
namespace {

StencilOptions stencil_options(const DiscoConvOptions& options, bool transposed) {
  return resolve_stencil_options(options.in_grid(), options.out_grid(), options.basis(), options.cutoff(),
                                 options.normalization(), options.zero_support(), options.convention(),
                                 transposed);
}

Mixing mixing_of(const DiscoConvOptions& options) {
  return checked_mixing(options.in_channels(), options.out_channels(), options.groups());
}

// The tensor keeps the plan alive for the backward pass, which could not rebuild its table.
OptionalTensor stored_values(const std::shared_ptr<const ConvPlan>& plan) {
  if (!plan->spec.is_stored()) return std::nullopt;
  const std::span<const double> values = plan->stored_values();
  return at::from_blob(
      const_cast<double*>(values.data()), {std::ssize(values)}, [plan](void*) {}, at::kDouble);
}

at::Tensor call_operator(const at::Tensor& input, const at::Tensor& mask, const at::Tensor& weight,
                         const at::Tensor& bias, const DiscoConvOptions& options,
                         const std::shared_ptr<const ConvPlan>& plan) {
  check_floating(input, "input");
  check_floating(weight, "weight");
  const at::Tensor field = with_two_axes(hidden(input, mask), "input", plan->spec.options.in_grid);
  const at::Tensor output = conv_operator(
      field, weight, bias.defined() ? OptionalTensor(bias) : std::nullopt, plan->json, stored_values(plan),
      options.groups(), name_of(options.algorithm()), asks_for_contiguous(options.memory_format(), input));
  return laid_out(with_grid_axes(output, plan->spec.options.out_grid), options.memory_format(), input);
}

at::Tensor convolve_functional(const at::Tensor& input, const at::Tensor& mask, const at::Tensor& weight,
                               const at::Tensor& bias, const DiscoConvOptions& options, bool transposed) {
  const std::array expected{options.out_channels(), mixing_of(options).sources, options.basis().size()};
  check_floating(weight, "weight");
  TORCH_CHECK(weight.sizes() == at::IntArrayRef(expected), "weight has shape ", weight.sizes(), "; expected ",
              at::IntArrayRef(expected), ", which is (out_channels, in_channels / groups, K) of the options");
  const StencilOptions resolved = stencil_options(options, transposed);
  const auto plan = ConvPlan::of(resolved);
  // Refuses too large a table, before the warnings compute its rings.
  plan->prepare(mixing_of(options), options.algorithm());
  if (plan->is_first_to_warn()) std::ranges::for_each(table_warnings(resolved), warn);
  return call_operator(input, mask, weight, bias, options, plan);
}

bool same_basis(const FilterBasis& first, const FilterBasis& second) {
  return definition_of(first).user_id == definition_of(second).user_id && first.name() == second.name() &&
         first.shape() == second.shape();
}

const char* changed_conv_option(const DiscoConvOptions& built, const DiscoConvOptions& now) {
  return first_changed({{"in_channels", built.in_channels() == now.in_channels()},
                        {"out_channels", built.out_channels() == now.out_channels()},
                        {"in_grid", built.in_grid() == now.in_grid()},
                        {"out_grid", built.out_grid() == now.out_grid()},
                        {"basis", same_basis(built.basis(), now.basis())},
                        {"cutoff", built.cutoff() == now.cutoff()},
                        {"normalization", built.normalization() == now.normalization()},
                        {"zero_support", built.zero_support() == now.zero_support()},
                        {"convention", built.convention() == now.convention()},
                        {"groups", built.groups() == now.groups()},
                        {"bias", built.bias() == now.bias()}});
}

}  // namespace

void DiscoConvCore::build(torch::nn::Module& module) {
  mixing_of(options);
  const StencilOptions resolved = stencil_options(options, transposed_);
  // A clone does not warn again, and keeps a table that came from a checkpoint.
  const auto earlier = plan_;
  if (!plan_ || !plan_->spec.taken_over) plan_ = ConvPlan::of(resolved);
  build_table();
  if (plan_ != earlier) std::ranges::for_each(table_warnings(resolved), warn);
  fixed_.remember(options, changed_conv_option);
  add_parameters(module);
}

void DiscoConvCore::build_table() { plan_->prepare(mixing_of(options), options.algorithm()); }

double DiscoConvCore::cutoff() const { return plan_->spec.options.cutoff; }

OptionalTensor DiscoConvCore::stored_table() const { return stored_values(plan_); }

at::Tensor DiscoConvCore::convolve(const at::Tensor& input, const at::Tensor& mask) const {
  check_fixed_options();
  return call_operator(input, mask, weight, bias, options, plan_);
}

LayerDescription DiscoConvCore::description() const {
  const DiscoConvOptions& built = fixed_.built();
  std::vector<std::string> defaults;
  if (!built.cutoff()) defaults.emplace_back("cutoff");
  if (!built.normalization()) defaults.emplace_back("normalization");
  return describe_conv(plan_, built.in_channels(), built.out_channels(), options.groups(), built.bias(),
                       defaults);
}

void DiscoConvCore::switch_to(const std::shared_ptr<const Plan>& plan) {
  plan_ = std::static_pointer_cast<const ConvPlan>(plan);
  build_table();
  const StencilOptions& now = plan_->spec.options;
  if (plan_->spec.is_stored() || same_in_spec(now, stencil_options(options, transposed_))) return;
  options.cutoff(now.cutoff)
      .normalization(now.normalization)
      .zero_support(now.zero_support)
      .convention(now.convention);
  fixed_.remember(options, changed_conv_option);
}

void DiscoConvCore::print_options(std::ostream& stream) const {
  stream << "DiscoConv" << (transposed_ ? "Transpose(" : "(") << options.in_channels() << ", "
         << options.out_channels() << ", " << options.in_grid() << " -> " << options.out_grid()
         << ", basis=" << options.basis() << ", cutoff=" << cutoff()
         << ", normalization=" << name_of(stencil_options(options, transposed_).normalization)
         << ", zero_support=" << name_of(options.zero_support()) << ", groups=" << options.groups()
         << ", bias=" << (options.bias() ? "true" : "false")
         << ", convention=" << name_of(options.convention());
}

void DiscoConvCore::print(std::ostream& stream) const {
  print_options(stream << "discosphere::");
  stream << ", " << printed_plan(Placement::of(weight), *plan_, mixing_of(options), options.algorithm())
         << ')';
}

}  // namespace detail

at::Tensor disco_conv(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                      const DiscoConvOptions& options) {
  return detail::convolve_functional(input, /*mask=*/{}, weight, bias, options, /*transposed=*/false);
}

at::Tensor disco_conv_transpose(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                                const DiscoConvOptions& options) {
  return detail::convolve_functional(input, /*mask=*/{}, weight, bias, options, /*transposed=*/true);
}

at::Tensor masked_disco_conv(const at::Tensor& input, const at::Tensor& mask, const at::Tensor& weight,
                             const at::Tensor& bias, const DiscoConvOptions& options) {
  return detail::convolve_functional(input, mask, weight, bias, options, /*transposed=*/false);
}

at::Tensor masked_disco_conv_transpose(const at::Tensor& input, const at::Tensor& mask,
                                       const at::Tensor& weight, const at::Tensor& bias,
                                       const DiscoConvOptions& options) {
  return detail::convolve_functional(input, mask, weight, bias, options, /*transposed=*/true);
}

DiscoConvImpl::DiscoConvImpl(DiscoConvOptions options)
    : DiscoConvCore(std::move(options), /*transposed=*/false) {
  build(*this);
}
void DiscoConvImpl::reset() { build(*this); }
void DiscoConvImpl::pretty_print(std::ostream& stream) const { print(stream); }

DiscoConvTransposeImpl::DiscoConvTransposeImpl(DiscoConvOptions options)
    : DiscoConvCore(std::move(options), /*transposed=*/true) {
  build(*this);
}
void DiscoConvTransposeImpl::reset() { build(*this); }
void DiscoConvTransposeImpl::pretty_print(std::ostream& stream) const { print(stream); }

}  // namespace discosphere
