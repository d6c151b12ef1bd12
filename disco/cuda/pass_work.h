// How much work of each kind a GPU does for a pass of a convolution, ring by ring of its target. A backward
// pass finds both gradients.
#pragma once

#include <discosphere/disco/cuda/mixer.h>
#include <discosphere/disco/cuda/planner.h>

namespace discosphere::detail::gpu {

class PassWork {
 public:
  // `mixing` is the forward pass's.
  PassWork(const Gpu& gpu, const ConvPlan& plan, const Mixing& mixing, Element element, bool adjoint);

  int64_t rings() const { return footprint_.target().nlat; }
  // Whether the card has this form's kernels for these channels.
  bool has_form(DirectForm form) const;
  bool can_fuse_modes(Side mixing_side) const;

  Work direct(const PassKernels& kernels, int64_t ring) const;
  Work spectral(const PassKernels& kernels, Side mixing_side, int64_t ring) const;
  // Where the path changes, the spectral side also transforms the source rings beyond its own.
  Work change_of_path(const PassKernels& kernels, Side mixing_side, int64_t ring) const;

  // With the launches that each path takes whatever its rings.
  Work total(const PassKernels& kernels, Side mixing_side, const RingSplit& split) const;

 private:
  // One of the layer's grids, with the points that fall to one target ring.
  struct Mixed {
    MixerShape shape;
    double points;
    double filtered_points;
  };

  Mixed mixed_on(Side side) const;
  Mixed modes_mixed_on(Side side) const;
  Side target_side() const { return side_of_target(adjoint_); }
  double pairs(int64_t ring) const;
  // `gathers` matrices are written, and take part in `products` products.
  Work mixing(const MixerShape& shape, double rows, double gathers, double products) const;
  // Of so many rows of the spectral form.
  Work mode_mixing(const PassKernels& kernels, Side side, double rows) const;
  Work transforms(const PassKernels& kernels, double values) const;
  Work separate(bool scatters, int64_t ring) const;
  Work fused(int64_t ring) const;
  Work folded(int64_t ring) const;

  const Gpu& gpu_;
  const ConvPlan& plan_;
  const Footprint& footprint_;
  Mixing mixing_;
  Element element_;
  bool adjoint_;
  double bytes_;          // of a number
  double passes_;         // the result, and going backward the weight's gradient
  double source_values_;  // per target ring
  double target_values_;
};

}  // namespace discosphere::detail::gpu
