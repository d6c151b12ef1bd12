// Estimated times of the convolution kernels, in the units of WorkTimes. They choose each ring's kernel, and
// divide a kernel's rings among threads.
#pragma once

#include <discosphere/disco/plan.h>

namespace discosphere::detail {

// Whether the tiled kernel skips a table's zeros, at the price of a load for each multiply-add.
bool skips_zeros(const ConvPlan& plan);

// Costs for a layer's forward pass, or for its backward pass with both gradients.
class CostModel {
 public:
  CostModel(const ConvPlan& plan, const Mixing& forward_mixing, bool adjoint, bool keep_signs,
            const CpuCosts& costs);
  explicit CostModel(const Pass& pass);

  int64_t rings() const { return footprint_.target().nlat; }
  double direct(DirectKernel kernel, int64_t ring) const;
  double spectral(Side mixing_side, int64_t ring) const;
  // What a band of spectral rings pays at an end beside `ring`, and for existing at all.
  double band_edge(Side mixing_side, int64_t ring) const;

  // Two parts of `spectral`: one ring's FFT for one vector of channels, and a target ring's work on its
  // modes.
  double transform(int64_t nlon, double spectrum_vectors) const;
  double products_of_modes(Side mixing_side, int64_t ring) const;

 private:
  double vectors(int64_t count, int64_t multiple = 1) const;
  double mode_vectors(int64_t mixed_nlon) const;
  double tiled(int64_t ring) const;
  double folded(int64_t ring) const;
  // Whether channels mix on the pass's target grid, after the stencil has gathered them there.
  bool gathers(Side mixing_side) const { return mixing_side == side_of_target(adjoint_); }
  double transform_ring(int64_t nlon, int64_t channels, double spectrum_vectors) const;
  double transform_source_ring(Side mixing_side) const;
  double aliased_vectors(Side mixing_side) const;
  double mixing_per_mixed_ring(Side mixing_side) const;

  const ConvPlan& plan_;
  const Stencil& stencil_;
  const Footprint& footprint_;
  const std::vector<ReducedRing>& reduced_;
  bool adjoint_;
  Mixing mixing_;
  double products_;  // 2 with the weight's gradient
  double source_rings_per_ring_;
  CpuCosts costs_;
  double lanes_;
};

}  // namespace discosphere::detail
