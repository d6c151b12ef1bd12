// How a GPU carries out a convolution. A plan follows from the table, the channels, the type and the card;
// not from the batch.
#pragma once

#include <discosphere/disco/plan.h>
#include <discosphere/gpu/costs.h>
#include <discosphere/gpu/gpu.h>

namespace discosphere::detail::gpu {

// The kernels of one pass.
struct PassKernels {
  DirectForm direct = DirectForm::Separate;
  bool scatters = false;  // the direct rings of a backward pass take atomics; only in the separate form
  bool own_fft = false;
  bool fuses_modes = false;  // the spectral rings, if MixerShape::can_fuse_modes
};

// Where mixing is the least work. The weight's gradient alone needs no atomics on either grid.
inline Side smaller_side(const Footprint& forward) {
  return forward.source().points() > forward.target().points() ? Side::Output : Side::Input;
}

struct GpuPlan {
  Schedule schedule;  // its rings and mixing side
  PassKernels forward;
  PassKernels backward;
  // For one sample, and both gradients.
  Work forward_work;
  Work backward_work;
};

// The plan that the cost model estimates fastest, among those that gpu.choices allows. `mixing` is the
// forward pass's. The ConvPlan keeps it.
const GpuPlan& plan_convolution(const Gpu& gpu, const ConvPlan& plan, const Mixing& mixing,
                                Algorithm algorithm, Element element);

// As in "rings 0-3, 176-179 spectral (stencil, then mix); rings 4-175 direct (...); backward: ...".
std::string describe(const GpuPlan& plan);

}  // namespace discosphere::detail::gpu
