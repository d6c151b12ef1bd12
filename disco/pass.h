// One application of a stencil to a field: the unit of work of every convolution kernel.
//
// With Z[point, s, k] the source's channel s gathered under basis function k at a target point,
//
//   target[point, t]   = bias[t] + Σ_{s,k} weight[t, s, k] · Z[point, s, k]
//   gradient[t, s, k] += Σ_point layer_input[point, t] · Z[point, s, k]
//
// where s runs over t's group. Over a stencil's forward footprint the first is the layer. Over the adjoint
// footprint, with the output's gradient as source, they are its two gradients.
#pragma once

#include <discosphere/basis/stencil.h>
#include <discosphere/support/bfloat16_product.h>
#include <discosphere/support/executor.h>
#include <discosphere/support/field.h>
#include <discosphere/support/require.h>

#include <vector>

namespace discosphere::detail {

class ConvPlan;

// The channels of a pass.
struct Mixing {
  int64_t groups = 1;
  int64_t sources = 0;  // per group
  int64_t targets = 0;  // per group

  Mixing reversed() const { return {groups, targets, sources}; }
  auto operator<=>(const Mixing& other) const = default;
};

inline Mixing checked_mixing(int64_t in_channels, int64_t out_channels, int64_t groups) {
  require(in_channels >= 1 && out_channels >= 1, "in_channels is ", in_channels, " and out_channels is ",
          out_channels, "; expected at least 1 of each");
  require(groups >= 1 && in_channels % groups == 0 && out_channels % groups == 0, "groups is ", groups,
          "; expected a positive divisor of both in_channels (", in_channels, ") and out_channels (",
          out_channels, ")");
  return {groups, in_channels / groups, out_channels / groups};
}

// One of a layer's two grids. Channels may be mixed on either. The field there is the mixed one, and the
// stencil acts on the field on the other grid, the filtered one.
enum class Side : uint8_t { Input, Output };

inline Side other_side(Side side) { return side == Side::Input ? Side::Output : Side::Input; }

// The grid on which a pass ends.
inline Side side_of_target(bool adjoint) { return adjoint ? Side::Input : Side::Output; }

// The footprint whose target is that grid.
inline const Footprint& footprint_onto(Side side, const Stencil& stencil) {
  return side == Side::Output ? stencil.forward : stencil.adjoint;
}

struct Pass {
  const ConvPlan* plan = nullptr;
  const Stencil* stencil = nullptr;  // the plan's; null if a grid is flat
  int64_t basis_size = 0;
  bool adjoint = false;
  bool keeps_signs = false;
  Mixing mixing;
  BFloat16Product bfloat16_product = nullptr;  // if set, the tiled kernel mixes with it
  // (batch, lat, lon, groups · sources). A field may have more channels, which are not read.
  ConstField source;

  // Either half may be absent. Weights, bias and gradient have the type of the sums, and weights and
  // gradient the layer's layout (out_channels, in_channels / groups, K) in both directions.
  Field target;  // (batch, lat, lon, groups · targets)
  const void* weight = nullptr;
  const void* bias = nullptr;  // (groups · targets)
  ConstField layer_input;      // as the target
  void* gradient = nullptr;

  Mixing forward_mixing() const { return adjoint ? mixing.reversed() : mixing; }
  const Footprint& footprint() const { return adjoint ? stencil->adjoint : stencil->forward; }

  // Where the K numbers of a pair of channels start.
  int64_t weight_offset(int64_t group, int64_t t, int64_t s) const {
    const int64_t pair = adjoint ? s * mixing.targets + t : t * mixing.sources + s;
    return (group * mixing.sources * mixing.targets + pair) * basis_size;
  }
};

// The target rings that one kernel handles, in increasing order.
using RingList = std::vector<int64_t>;

}  // namespace discosphere::detail
