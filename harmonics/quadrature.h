// The integral of a field over its grid.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/bridge/saved_layer.h>
#include <discosphere/support/fixed_options.h>

#include <torch/arg.h>
#include <torch/nn/pimpl.h>

namespace discosphere {

struct QuadratureOptions {
  QuadratureOptions(Grid grid) : grid_(std::move(grid)) {}

  TORCH_ARG(Grid, grid);
  // Divides by 4π, which on a global grid gives the mean.
  TORCH_ARG(bool, normalize) = false;
};

// `input` is (..., the grid's shape), on any grid. As in torch-harmonics, the result has the leading axes,
// and axes of 1 before them if they are fewer than two. It is summed in at least float32.
at::Tensor quadrature(const at::Tensor& input, const QuadratureOptions& options);

class QuadratureImpl : public detail::SavedModule<QuadratureImpl>, public detail::SavedLayer {
 public:
  explicit QuadratureImpl(QuadratureOptions options);
  at::Tensor forward(const at::Tensor& input);
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  QuadratureOptions options;

 private:
  detail::LayerDescription description() const override { return {plan_}; }

  detail::FixedOptions<QuadratureOptions> fixed_;
  std::shared_ptr<const detail::Plan> plan_;
};
TORCH_MODULE(Quadrature);

}  // namespace discosphere
