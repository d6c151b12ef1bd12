// Spherical harmonic transforms of real fields, as modules and functions. docs/harmonics.md explains them.
//
// A field has the shape (..., the grid's shape), and its complex coefficients (..., lmax, mmax). The vector
// transforms have an axis of 2 before those: southward and eastward, or spheroidal and toroidal. Inputs have
// any strides. Sums and results are in float32, or in float64 for such an input.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/basis/grid.h>
#include <discosphere/bridge/saved_layer.h>
#include <discosphere/harmonics/harmonic_norm.h>
#include <discosphere/support/fixed_options.h>

#include <torch/arg.h>
#include <torch/nn/pimpl.h>

#include <optional>

namespace discosphere {

struct SHTOptions {
  // A regular, HEALPix or reduced Gaussian grid.
  SHTOptions(Grid grid) : grid_(std::move(grid)) {}

  TORCH_ARG(Grid, grid);
  // The numbers of degrees and of orders. The convention gives their defaults, and since torch-harmonics
  // 0.9.0 both become the smaller one.
  TORCH_ARG(std::optional<int64_t>, lmax);
  TORCH_ARG(std::optional<int64_t>, mmax);
  TORCH_ARG(HarmonicNorm, norm) = HarmonicNorm::Ortho;
  // Whether the harmonics have the factor (−1)^m.
  TORCH_ARG(bool, csphase) = true;
  TORCH_ARG(Convention, convention) = kDefaultConvention;
  // The layout of an output whose leading axes are (batch, channels): ChannelsLast, Contiguous, or Preserve
  // for the input's. Any other output is contiguous.
  TORCH_ARG(at::MemoryFormat, memory_format) = at::MemoryFormat::ChannelsLast;
};

at::Tensor real_sht(const at::Tensor& field, const SHTOptions& options);
at::Tensor inverse_real_sht(const at::Tensor& coefficients, const SHTOptions& options);
at::Tensor real_vector_sht(const at::Tensor& field, const SHTOptions& options);
at::Tensor inverse_real_vector_sht(const at::Tensor& coefficients, const SHTOptions& options);

namespace detail {

class HarmonicPlan;

template <bool Inverse, bool Vector>
class TransformModule : public SavedModule<TransformModule<Inverse, Vector>>, public SavedLayer {
 public:
  explicit TransformModule(SHTOptions options);
  at::Tensor forward(const at::Tensor& input);
  void reset() override;
  void pretty_print(std::ostream& stream) const override;

  // Those in use, also where the options leave them to the default.
  int64_t lmax() const;
  int64_t mmax() const;

  SHTOptions options;

 private:
  LayerDescription description() const override;

  FixedOptions<SHTOptions> fixed_;
  std::shared_ptr<const HarmonicPlan> plan_;
};

}  // namespace detail

using RealSHTImpl = detail::TransformModule<false, false>;
using InverseRealSHTImpl = detail::TransformModule<true, false>;
using RealVectorSHTImpl = detail::TransformModule<false, true>;
using InverseRealVectorSHTImpl = detail::TransformModule<true, true>;
TORCH_MODULE(RealSHT);
TORCH_MODULE(InverseRealSHT);
TORCH_MODULE(RealVectorSHT);
TORCH_MODULE(InverseRealVectorSHT);

}  // namespace discosphere
