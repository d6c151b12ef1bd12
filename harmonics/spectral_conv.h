// Global convolution: to spherical harmonics, a complex matrix on the channels for each degree, and back.
#pragma once

#include <discosphere/harmonics/quadrature.h>
#include <discosphere/harmonics/sht.h>

namespace discosphere {

struct SpectralConvOptions {
  SpectralConvOptions(int64_t in_channels, int64_t out_channels, Grid in_grid, Grid out_grid)
      : in_channels_(in_channels),
        out_channels_(out_channels),
        in_grid_(std::move(in_grid)),
        out_grid_(std::move(out_grid)) {}

  TORCH_ARG(int64_t, in_channels);
  TORCH_ARG(int64_t, out_channels);
  TORCH_ARG(Grid, in_grid);
  TORCH_ARG(Grid, out_grid);
  TORCH_ARG(int64_t, groups) = 1;
  // Adds learned coefficients, times each channel's integral, to those of the input.
  TORCH_ARG(bool, bias) = false;
  // The number of degrees. By default the smaller one of the two grids' transforms.
  TORCH_ARG(std::optional<int64_t>, lmax);
  TORCH_ARG(Convention, convention) = kDefaultConvention;
  // The output's layout: ChannelsLast, Contiguous, or Preserve for the input's.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

// `input` is (batch, in_channels, the grid's shape), and the output has its type. The parameters are complex:
// `weight` is (groups, in_channels / groups, out_channels / groups, lmax), and `spectral_bias` is
// (1, in_channels, lmax, lmax). That may be undefined, and decides alone whether there is one.
at::Tensor spectral_conv(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& spectral_bias,
                         const SpectralConvOptions& options);

class SpectralConvImpl : public detail::SavedModule<SpectralConvImpl>, public detail::SavedLayer {
 public:
  explicit SpectralConvImpl(SpectralConvOptions options);
  at::Tensor forward(const at::Tensor& input);
  void reset() override;
  void reset_parameters();
  void pretty_print(std::ostream& stream) const override;

  // A real type leaves the parameters as they are, where it would drop their imaginary parts.
  void to(at::Device device, at::ScalarType type, bool non_blocking = false) override;
  void to(at::ScalarType type, bool non_blocking = false) override;
  using Module::to;

  SpectralConvOptions options;
  at::Tensor weight;
  at::Tensor spectral_bias;  // undefined without one
  RealSHT sht{nullptr};
  InverseRealSHT isht{nullptr};
  Quadrature quadrature{nullptr};  // empty without a bias

 private:
  detail::LayerDescription description() const override;

  detail::FixedOptions<SpectralConvOptions> fixed_;
};
TORCH_MODULE(SpectralConv);

}  // namespace discosphere
