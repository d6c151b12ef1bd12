// Which kernel handles which rings of a layer. A schedule follows from the table, the channels, the
// algorithm and the processor's instructions: not from the batch, the layout or the threads.
#pragma once

#include <discosphere/disco/algorithm.h>
#include <discosphere/disco/cpu_costs.h>
#include <discosphere/disco/pass.h>

#include <string>

namespace discosphere::detail {

enum class DirectKernel : uint8_t {
  Tiled,   // stencil first, then mix
  Folded,  // weights into the filter first
};

struct RingSplit {
  RingList direct;
  RingList spectral;
};

struct Schedule {
  DirectKernel direct_kernel = DirectKernel::Tiled;
  Side mixing_side = Side::Output;  // where the spectral path mixes the channels
  RingSplit forward;                // output rings
  RingSplit adjoint;                // input rings, for the gradients
  double cost = 0;                  // of a training step, in the cost model's units
  bool keeps_signs = false;         // a non-negative field and filter give a non-negative result
};

// `mixing` is the forward pass's. ConvPlan::schedule keeps the result.
Schedule make_schedule(const ConvPlan& plan, const Mixing& mixing, Algorithm algorithm,
                       const CpuCosts& costs);

// The forward pass, as in "rings 0-11 spectral (stencil, then mix); rings 12-179 direct (...)".
std::string describe(const Schedule& schedule);

}  // namespace discosphere::detail
