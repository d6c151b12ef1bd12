// Changing resolution: interpolation between any two grids, and average pooling weighted by area.
// Inputs may have any strides; outputs are in channels-last memory by default.
//
// A `mask` is boolean, true where the input is valid, and broadcasts to it. An output is then the mean over
// the valid points under the usual weights, or 0 if there are none. Hidden values are never read.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/bridge/saved_layer.h>
#include <discosphere/resample/pool_grid.h>
#include <discosphere/resample/resample_mode.h>
#include <discosphere/support/fixed_options.h>

#include <torch/arg.h>
#include <torch/expanding_array.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any.h>
#include <torch/nn/pimpl.h>

namespace discosphere {

struct ResampleOptions {
  ResampleOptions(Grid in_grid, Grid out_grid)
      : in_grid_(std::move(in_grid)), out_grid_(std::move(out_grid)) {}

  TORCH_ARG(Grid, in_grid);
  TORCH_ARG(Grid, out_grid);
  TORCH_ARG(ResampleMode, mode) = ResampleMode::Bilinear;
  // The output's layout: ChannelsLast, Contiguous, or Preserve for the input's.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

namespace detail {
const char* changed_resample_option(const ResampleOptions& built, const ResampleOptions& now);
}

// Interpolates the last axes, which have the input grid's shape. That grid needs rings.
at::Tensor resample(const at::Tensor& input, const ResampleOptions& options);
at::Tensor masked_resample(const at::Tensor& input, const at::Tensor& mask, const ResampleOptions& options);

class ResampleImpl : public detail::SavedModule<ResampleImpl>, public detail::SavedLayer {
 public:
  explicit ResampleImpl(ResampleOptions options);
  ResampleImpl(Grid in_grid, Grid out_grid)
      : ResampleImpl(ResampleOptions(std::move(in_grid), std::move(out_grid))) {}
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {});
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  ResampleOptions options;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})

 private:
  detail::LayerDescription description() const override { return {plan_}; }

  detail::FixedOptions<ResampleOptions> fixed_;
  std::shared_ptr<const detail::Plan> plan_;
};
TORCH_MODULE(Resample);

// Pools along (lon), (lat, lon) or (level, lat, lon). Each size is one number, or one per axis.
template <size_t D>
struct AvgPoolOptions {
  // NOLINTNEXTLINE(google-explicit-constructor): as in torch::nn
  AvgPoolOptions(torch::ExpandingArray<D> kernel_size) : kernel_size_(kernel_size), stride_(kernel_size) {}

  TORCH_ARG(torch::ExpandingArray<D>, kernel_size);
  TORCH_ARG(torch::ExpandingArray<D>, stride);
  // Wraps around in longitude; along the other axes it is left out of the mean.
  TORCH_ARG(torch::ExpandingArray<D>, padding) = 0;
  // Has no effect in one dimension, where a window stays on its ring.
  TORCH_ARG(PoolGrid, grid) = "equiangular";
  // The output's layout: ChannelsLast, Contiguous, or Preserve for the input's.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

using AvgPool1dOptions = AvgPoolOptions<1>;
using AvgPool2dOptions = AvgPoolOptions<2>;
using AvgPool3dOptions = AvgPoolOptions<3>;

// For (batch, channels, lon) or (batch, channels, lat, lon).
at::Tensor avg_pool1d(const at::Tensor& input, const AvgPool1dOptions& options);
// For (batch, channels, lat, lon), or (batch, channels, points) if the grid is HEALPix.
at::Tensor avg_pool2d(const at::Tensor& input, const AvgPool2dOptions& options);
// For (batch, channels, level, lat, lon).
at::Tensor avg_pool3d(const at::Tensor& input, const AvgPool3dOptions& options);

at::Tensor masked_avg_pool1d(const at::Tensor& input, const at::Tensor& mask,
                             const AvgPool1dOptions& options);
at::Tensor masked_avg_pool2d(const at::Tensor& input, const at::Tensor& mask,
                             const AvgPool2dOptions& options);
at::Tensor masked_avg_pool3d(const at::Tensor& input, const at::Tensor& mask,
                             const AvgPool3dOptions& options);

template <size_t D>
class AvgPoolImpl : public detail::SavedModule<AvgPoolImpl<D>>, public detail::SavedLayer {
 public:
  explicit AvgPoolImpl(AvgPoolOptions<D> options);
  explicit AvgPoolImpl(torch::ExpandingArray<D> kernel_size) : AvgPoolImpl(AvgPoolOptions<D>(kernel_size)) {}
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask = {});
  // Where the output's points lie for an input on this grid: what the next layer needs.
  Grid pooled_grid(const Grid& input) const;
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  AvgPoolOptions<D> options;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, torch::nn::AnyValue(at::Tensor())})

 private:
  detail::LayerDescription description() const override { return {plan_}; }

  detail::FixedOptions<AvgPoolOptions<D>> fixed_;
  std::shared_ptr<const detail::Plan> plan_;
};

extern template class AvgPoolImpl<1>;
extern template class AvgPoolImpl<2>;
extern template class AvgPoolImpl<3>;
using AvgPool1dImpl = AvgPoolImpl<1>;
using AvgPool2dImpl = AvgPoolImpl<2>;
using AvgPool3dImpl = AvgPoolImpl<3>;
TORCH_MODULE(AvgPool1d);
TORCH_MODULE(AvgPool2d);
TORCH_MODULE(AvgPool3d);

}  // namespace discosphere
