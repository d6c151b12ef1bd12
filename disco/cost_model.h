// Estimated times of the convolution kernels, in units of one multiply-add of 16 floats at peak rate.
#pragma once

#include <discosphere/disco/plan.h>

namespace discosphere::detail {

// Costs for a layer's forward pass, or for its backward pass with both gradients.
class CostModel {
 public:
  CostModel(const ConvPlan& plan, const Mixing& forward_mixing, bool adjoint, bool keep_signs);

  int64_t rings() const { return footprint_.target().nlat; }
  double direct(DirectKernel kernel, int64_t ring) const;
  double spectral(Side mixing_side, int64_t ring) const;
  // What a band of spectral rings pays at an end beside `ring`, and for existing at all.
  double band_edge(Side mixing_side, int64_t ring) const;

 private:
  double tiled(int64_t ring) const;
  double folded(int64_t ring) const;
  // Whether channels mix on the pass's target grid, after the stencil has gathered them there.
  bool gathers(Side mixing_side) const { return mixing_side == (adjoint_ ? Side::Input : Side::Output); }
  double per_source_ring(Side mixing_side) const;
  double mixing_per_mixed_ring(Side mixing_side) const;

  const ConvPlan& plan_;
  const Stencil& stencil_;
  const Footprint& footprint_;
  const std::vector<ReducedRing>& reduced_;
  bool adjoint_;
  Mixing mixing_;
  double products_;  // 2 with the weight's gradient
  double source_rings_per_ring_;
};

}  // namespace discosphere::detail
