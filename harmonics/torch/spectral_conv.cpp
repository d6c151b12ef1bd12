#include <discosphere/harmonics/spectral_conv.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/harmonics/description.h>
#include <discosphere/harmonics/torch/operators.h>
#include <discosphere/support/fork.h>

#include <ATen/ops/empty.h>

#include <numbers>

namespace discosphere {
namespace detail {
namespace {

int64_t degrees_of(const SpectralConvOptions& options) {
  check_spectral_groups(options.in_channels(), options.out_channels(), options.groups());
  return resolve_shared_degrees(options.in_grid(), options.out_grid(), options.lmax().value_or(0),
                                options.convention());
}

SHTOptions transform_on(const Grid& grid, const SpectralConvOptions& options) {
  const int64_t degrees = degrees_of(options);
  return SHTOptions(grid).lmax(degrees).mmax(degrees).convention(options.convention());
}

std::vector<int64_t> weight_shape(const SpectralConvOptions& options) {
  const int64_t degrees = degrees_of(options);
  const int64_t groups = options.groups();
  return {groups, options.in_channels() / groups, options.out_channels() / groups, degrees};
}

at::Tensor convolve_globally(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                             const SpectralConvOptions& options, at::MemoryFormat format) {
  check_floating(input, "input");
  const at::Tensor coefficients = real_sht(input, transform_on(options.in_grid(), options));
  const OptionalTensor integral =
      bias.defined() ? OptionalTensor(quadrature(input, options.in_grid())) : std::nullopt;
  const at::Tensor mixed = filter_layer(coefficients, weight, if_defined(bias), integral);
  const auto layout =
      asks_for_contiguous(format, input) ? at::MemoryFormat::Contiguous : at::MemoryFormat::ChannelsLast;
  return inverse_real_sht(mixed, transform_on(options.out_grid(), options).memory_format(layout))
      .to(input.scalar_type());
}

const char* changed_spectral_option(const SpectralConvOptions& built, const SpectralConvOptions& now) {
  return first_changed({{"in_channels", built.in_channels() == now.in_channels()},
                        {"out_channels", built.out_channels() == now.out_channels()},
                        {"in_grid", built.in_grid() == now.in_grid()},
                        {"out_grid", built.out_grid() == now.out_grid()},
                        {"groups", built.groups() == now.groups()},
                        {"bias", built.bias() == now.bias()},
                        {"lmax", built.lmax() == now.lmax()},
                        {"convention", built.convention() == now.convention()}});
}

}  // namespace
}  // namespace detail

at::Tensor spectral_conv(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& spectral_bias,
                         const SpectralConvOptions& options) {
  const std::vector<int64_t> expected = detail::weight_shape(options);
  TORCH_CHECK(weight.defined(), "weight is undefined; expected a tensor");
  TORCH_CHECK(weight.sizes() == at::IntArrayRef(expected), "weight has shape ", weight.sizes(), "; expected ",
              at::IntArrayRef(expected),
              ", which is (groups, in_channels / groups, out_channels / groups, lmax) of the options");
  return detail::convolve_globally(input, weight, spectral_bias, options, options.memory_format());
}

SpectralConvImpl::SpectralConvImpl(SpectralConvOptions options) : options(std::move(options)) {
  SpectralConvImpl::reset();
}

// The submodules hold the plans that this finds.
at::Tensor SpectralConvImpl::forward(const at::Tensor& input) {
  fixed_.check(options);
  return detail::convolve_globally(input, weight, spectral_bias, fixed_.built(), options.memory_format());
}

void SpectralConvImpl::reset() {
  sht = register_module("sht", RealSHT(detail::transform_on(options.in_grid(), options)));
  isht = register_module("isht", InverseRealSHT(detail::transform_on(options.out_grid(), options)));
  weight = register_parameter("weight", at::empty(detail::weight_shape(options), at::kComplexFloat));
  if (options.bias()) {
    spectral_bias = register_parameter(
        "spectral_bias", at::empty({1, options.in_channels(), sht->lmax(), sht->mmax()}, at::kComplexFloat));
    quadrature = register_module("quadrature", Quadrature(options.in_grid()));
  }
  fixed_.remember(options, detail::changed_spectral_option);
  reset_parameters();
}

// Only the real part of degree 0 counts, so that gets the whole variance.
void SpectralConvImpl::reset_parameters() {
  const at::NoGradGuard no_grad;
  const detail::NoFork no_fork;  // LibTorch locks its generator to draw
  weight.normal_(0, 1 / std::sqrt(static_cast<double>(weight.size(1))))
      .select(3, 0)
      .mul_(std::numbers::sqrt2);
  if (spectral_bias.defined()) spectral_bias.zero_();
}

void SpectralConvImpl::to(at::Device device, at::ScalarType type, bool non_blocking) {
  Module::to(device, c10::isComplexType(type) ? type : weight.scalar_type(), non_blocking);
}

void SpectralConvImpl::to(at::ScalarType type, bool non_blocking) {
  if (c10::isComplexType(type)) Module::to(type, non_blocking);
}

void SpectralConvImpl::pretty_print(std::ostream& stream) const {
  stream << "discosphere::SpectralConv(" << options.in_channels() << ", " << options.out_channels()
         << ", groups=" << options.groups() << ", bias=" << (options.bias() ? "true" : "false") << ')';
}

detail::LayerDescription SpectralConvImpl::description() const {
  const SpectralConvOptions& built = fixed_.built();
  return detail::describe_spectral_conv(detail::transform_plan(detail::transform_on(built.in_grid(), built),
                                                               /*inverse=*/false, /*vector=*/false),
                                        built.in_channels(), built.out_channels(), built.groups(),
                                        built.bias());
}

}  // namespace discosphere
