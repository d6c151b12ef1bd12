// Which kernels a GPU takes for neighbourhood attention. The batch has no say.
#pragma once

#include <discosphere/attention/plan.h>
#include <discosphere/gpu/costs.h>
#include <discosphere/gpu/gpu.h>
#include <discosphere/support/field.h>

namespace discosphere::detail::gpu {

struct HeadWidths {
  int64_t heads;
  int64_t key;  // channels per head
  int64_t value;
};

struct AttentionKernels {
  bool tiled_forward = false;  // on tensor cores
  bool tiled_backward = false;
  bool scatters = false;  // the keys' and values' gradients take atomics; never if tiled
  // For one sample, without the projections.
  Work forward_work;
  Work backward_work;
};

// Those that the cost model estimates fastest, among those that gpu.choices allows. Global attention and flat
// grids get the scalar ones.
AttentionKernels plan_attention(const Gpu& gpu, const AttentionPlan& plan, HeadWidths widths,
                                Element element);

// As in "tiled; backward: scalar, with atomics".
std::string describe(const AttentionKernels& kernels);

}  // namespace discosphere::detail::gpu
