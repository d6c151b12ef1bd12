// Extends a field into its holes, so that a filter sees no cliff at their edge.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/bridge/saved_layer.h>
#include <discosphere/support/fixed_options.h>

#include <torch/arg.h>
#include <torch/nn/pimpl.h>

namespace discosphere {

struct FillOptions {
  FillOptions(Grid grid, double cutoff) : grid_(std::move(grid)), cutoff_(cutoff) {}

  TORCH_ARG(Grid, grid);
  // The disk's radius in radians.
  TORCH_ARG(double, cutoff);
  // The output's layout: ChannelsLast, Contiguous, or Preserve for the input's.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

namespace detail {
const char* changed_fill_option(const FillOptions& built, const FillOptions& now);
}

// `input` is (batch, channels, the grid's shape), and the boolean `mask` broadcasts to it. Where that is
// true, a point stays. Any other gets the area-weighted mean of the valid points in its disk, or 0 if there
// are none.
at::Tensor fill(const at::Tensor& input, const at::Tensor& mask, const FillOptions& options);

class FillImpl : public detail::SavedModule<FillImpl>, public detail::SavedLayer {
 public:
  explicit FillImpl(FillOptions options);
  FillImpl(Grid grid, double cutoff) : FillImpl(FillOptions(std::move(grid), cutoff)) {}
  at::Tensor forward(const at::Tensor& input, const at::Tensor& mask);
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  FillOptions options;

 private:
  detail::LayerDescription description() const override { return {plan_}; }

  detail::FixedOptions<FillOptions> fixed_;
  std::shared_ptr<const detail::Plan> plan_;
};
TORCH_MODULE(Fill);

}  // namespace discosphere
