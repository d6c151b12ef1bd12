#include <discosphere/disco/conv.h>

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/stencil_cache.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/disco/schedule.h>
#include <discosphere/disco/torch/operators.h>
#include <discosphere/support/fork.h>
#include <discosphere/support/warning.h>

#include <cmath>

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

std::vector<int64_t> weight_shape(const DiscoConvOptions& options) {
  return {options.out_channels(), mixing_of(options).sources, options.basis().size()};
}

// The tensor keeps the table alive for the backward pass, which could not rebuild it.
OptionalTensor stored_values(const std::shared_ptr<const Stencil>& stencil) {
  if (!stencil || stencil_shape(stencil->spec).source == TableSource::Options) return std::nullopt;
  return at::from_blob(
      const_cast<double*>(stencil->values.data()), {std::ssize(stencil->values)}, [stencil](void*) {},
      at::kDouble);
}

at::Tensor call_operator(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                         const DiscoConvOptions& options, const std::shared_ptr<const Stencil>& stencil) {
  check_floating(input, "input");
  check_floating(weight, "weight");
  const at::Tensor output =
      conv_operator(input, weight, bias.defined() ? OptionalTensor(bias) : std::nullopt, stencil->spec,
                    stored_values(stencil), options.groups(), name_of(options.algorithm()));
  return laid_out(output, options.memory_format(), input);
}

at::Tensor convolve_functional(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                               const DiscoConvOptions& options, bool transposed) {
  const std::vector<int64_t> expected = weight_shape(options);
  check_floating(weight, "weight");
  TORCH_CHECK(weight.sizes() == expected, "weight has shape ", weight.sizes(), "; expected ",
              at::IntArrayRef(expected), ", which is (out_channels, in_channels / groups, K) of the options");
  const StencilOptions resolved = stencil_options(options, transposed);
  const auto stencil = shared_stencil(resolved, torch_executor());
  stencil->attachments->get<bool>("warned", [&] {
    std::ranges::for_each(table_warnings(resolved), warn);
    return std::make_shared<bool>();
  });
  return call_operator(input, weight, bias, options, stencil);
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
  const std::vector<int64_t> shape = weight_shape(options);
  const StencilOptions resolved = stencil_options(options, transposed_);
  // A clone does not warn again, and keeps a table that came from a checkpoint.
  const std::string earlier_spec = spec_;
  if (!stencil_ || stencil_shape(stencil_->spec).source != TableSource::TakenOver) {
    const NamedStencil named = name_stencil(resolved, torch_executor());
    spec_ = named.spec;
    stencil_ = named.held;
  }
  hold_table();
  if (spec_ != earlier_spec) std::ranges::for_each(table_warnings(resolved), warn);
  fixed_.remember(options, changed_conv_option);
  cutoff_ = resolved.cutoff;
  weight = module.register_parameter("weight", torch::empty(shape));
  bias = options.bias() ? module.register_parameter("bias", torch::empty({shape[0]})) : at::Tensor();
  reset_parameters();
}

void DiscoConvCore::hold_table() {
  stencil_ = NamedStencil{spec_, stencil_}.find(torch_executor());
  plan_for(*stencil_, mixing_of(options), options.algorithm());  // so that an impossible one is refused now
}

OptionalTensor DiscoConvCore::stored_table() const { return stored_values(stencil_); }

void DiscoConvCore::reset_parameters() {
  const at::NoGradGuard no_grad;
  const NoFork no_fork;  // LibTorch locks its generator to draw
  weight.normal_(0, 1 / std::sqrt(static_cast<double>(weight.size(1) * weight.size(2))));
  if (bias.defined()) bias.zero_();
}

at::Tensor DiscoConvCore::convolve(const at::Tensor& input) const {
  check_fixed_options();
  return call_operator(input, weight, bias, options, stencil_);
}

LayerDescription DiscoConvCore::description() const {
  LayerDescription layer{spec_,
                         {{"in_channels", options.in_channels()},
                          {"out_channels", options.out_channels()},
                          {"groups", options.groups()},
                          {"bias", bias.defined()}},
                         {},
                         NamedStencil{spec_, stencil_}.find(torch_executor())};
  if (!options.cutoff()) layer.defaults.emplace_back("cutoff");
  if (!options.normalization()) layer.defaults.emplace_back("normalization");
  return layer;
}

void DiscoConvCore::switch_to(const std::string& spec, const std::shared_ptr<const Stencil>& stencil) {
  const bool stored = stencil_shape(spec).source != TableSource::Options;
  spec_ = spec;
  stencil_ = stored ? stencil : nullptr;
  hold_table();
  if (stored || spec == stencil_spec(stencil_options(options, transposed_), "")) return;
  const StencilOptions now = stencil_options_in(spec);
  options.cutoff(now.cutoff)
      .normalization(now.normalization)
      .zero_support(now.zero_support)
      .convention(now.convention);
  fixed_.remember(options, changed_conv_option);
}

void DiscoConvCore::print_options(std::ostream& stream) const {
  stream << "DiscoConv" << (transposed_ ? "Transpose(" : "(") << options.in_channels() << ", "
         << options.out_channels() << ", " << options.in_grid() << " -> " << options.out_grid()
         << ", basis=" << options.basis() << ", cutoff=" << cutoff_
         << ", normalization=" << name_of(stencil_options(options, transposed_).normalization)
         << ", zero_support=" << name_of(options.zero_support()) << ", groups=" << options.groups()
         << ", bias=" << (options.bias() ? "true" : "false")
         << ", convention=" << name_of(options.convention());
}

void DiscoConvCore::print(std::ostream& stream) const {
  print_options(stream << "discosphere::");
  stream << ", plan: " << describe(plan_for(*stencil_, mixing_of(options), options.algorithm())) << ')';
}

}  // namespace detail

at::Tensor disco_conv(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                      const DiscoConvOptions& options) {
  return detail::convolve_functional(input, weight, bias, options, /*transposed=*/false);
}

at::Tensor disco_conv_transpose(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                                const DiscoConvOptions& options) {
  return detail::convolve_functional(input, weight, bias, options, /*transposed=*/true);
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
