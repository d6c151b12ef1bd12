// DISCO convolution, plain and transposed, as modules and functions.
//
// Inputs have the shape (batch, channels, the grid's shape) and any strides. Outputs are in channels-last
// memory by default, and a gradient has its tensor's layout. Each field that is not channels last costs one
// copy, except a contiguous one on a CPU, between regular grids.
//
// A `mask` is boolean, true where the input is valid, and broadcasts to it. Hidden values count as 0, and are
// never read.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/basis/filter_basis.h>
#include <discosphere/basis/grid.h>
#include <discosphere/bridge/saved_layer.h>
#include <discosphere/disco/algorithm.h>
#include <discosphere/support/fixed_options.h>

#include <torch/arg.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any.h>
#include <torch/nn/pimpl.h>

#include <memory>
#include <optional>

namespace discosphere {

struct DiscoConvOptions {
  DiscoConvOptions(int64_t in_channels, int64_t out_channels, Grid in_grid, Grid out_grid)
      : in_channels_(in_channels),
        out_channels_(out_channels),
        in_grid_(std::move(in_grid)),
        out_grid_(std::move(out_grid)) {}

  TORCH_ARG(int64_t, in_channels);
  TORCH_ARG(int64_t, out_channels);
  TORCH_ARG(Grid, in_grid);
  TORCH_ARG(Grid, out_grid);
  TORCH_ARG(FilterBasis, basis) = FilterBasis::piecewise_linear(3, 4);
  // The filter's radius in radians. By default the ring spacing of the grid on which filters are centred, or
  // its node_spacing if either grid is flat.
  TORCH_ARG(std::optional<double>, cutoff);
  // By default the convention's: Nodal, or Mean before torch-harmonics 0.9.1.
  TORCH_ARG(std::optional<Normalization>, normalization);
  TORCH_ARG(ZeroSupport, zero_support) = ZeroSupport::Legacy;
  TORCH_ARG(Convention, convention) = kDefaultConvention;
  TORCH_ARG(int64_t, groups) = 1;
  TORCH_ARG(bool, bias) = true;
  TORCH_ARG(Algorithm, algorithm) = Algorithm::Auto;
  // The output's layout: ChannelsLast, Contiguous, or Preserve for the input's.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

using DiscoConvTransposeOptions = DiscoConvOptions;

// The functional forms. `weight` is (out_channels, in_channels / groups, K) for both. `bias` may be
// undefined, and decides alone whether there is one.
at::Tensor disco_conv(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                      const DiscoConvOptions& options);
at::Tensor disco_conv_transpose(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                                const DiscoConvOptions& options);

at::Tensor masked_disco_conv(const at::Tensor& input, const at::Tensor& mask, const at::Tensor& weight,
                             const at::Tensor& bias, const DiscoConvOptions& options);
at::Tensor masked_disco_conv_transpose(const at::Tensor& input, const at::Tensor& mask,
                                       const at::Tensor& weight, const at::Tensor& bias,
                                       const DiscoConvOptions& options);

namespace detail {

class ConvPlan;

// What the two modules share.
class DiscoConvCore : public SavedLayer {
 public:
  void reset_parameters() { initialize_parameters(); }
  // The cutoff in use, also where the options leave it to the default.
  double cutoff() const;

  DiscoConvOptions options;
  at::Tensor weight;
  at::Tensor bias;  // undefined without one

 protected:
  DiscoConvCore(DiscoConvOptions options, bool transposed)
      : options(std::move(options)), transposed_(transposed) {}
  void build(torch::nn::Module& module);
  at::Tensor convolve(const at::Tensor& input, const at::Tensor& mask) const;
  void check_fixed_options() const { fixed_.check(options); }
  void print_options(std::ostream& stream) const;
  void print(std::ostream& stream) const;

  // Builds what the layer keeps of its plan's table: here, all of it.
  virtual void build_table();
  const ConvPlan& plan() const { return *plan_; }
  // The values of a table that the spec cannot rebuild.
  std::optional<at::Tensor> stored_table() const;

 private:
  LayerDescription description() const override;
  void switch_to(const std::shared_ptr<const Plan>& plan) override;
  std::map<std::string, at::Tensor*> parameter_members() override {
    return {{"weight", &weight}, {"bias", &bias}};
  }

  FixedOptions<DiscoConvOptions> fixed_;
  bool transposed_;
  // Its table is not a buffer: casting a module would round it, and data parallelism would broadcast it.
  std::shared_ptr<const ConvPlan> plan_;
};

}  // namespace detail

// Filters are centred on the output points.
class DiscoConvImpl : public detail::SavedModule<DiscoConvImpl>, public detail::DiscoConvCore {
 public:
  explicit DiscoConvImpl(DiscoConvOptions options);
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {}) { return convolve(input, mask); }
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})
};
TORCH_MODULE(DiscoConv);

// Filters are centred on the input points, which suits upsampling.
class DiscoConvTransposeImpl : public detail::SavedModule<DiscoConvTransposeImpl>,
                               public detail::DiscoConvCore {
 public:
  explicit DiscoConvTransposeImpl(DiscoConvOptions options);
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {}) { return convolve(input, mask); }
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})
};
TORCH_MODULE(DiscoConvTranspose);

}  // namespace discosphere
