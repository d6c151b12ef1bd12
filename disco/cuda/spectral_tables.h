// What the spectral form keeps on the device: the filters' spectra, and which rings they link.
#pragma once

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/disco/cuda/fused_kernels.h>
#include <discosphere/disco/plan.h>

#include <array>

namespace discosphere::detail::gpu {

// The rings of one grid that take part in a pass, and each one's links to those of the other grid.
struct LinkedRings {
  int64_t nlon = 0;
  int64_t slots = 0;
  const int32_t* rings = nullptr;
  const int32_t* link_begin = nullptr;
  const Link* links = nullptr;
  std::vector<Range> reach;  // per slot, on the host: the span of the slots that it is linked to
  double gain = 0;  // no mode that the stencil gathers onto these rings exceeds this, for a field within ±1
  RingFft fft{};    // empty for a length that it cannot take

  // The span of the slots that these are linked to.
  Range reach_of(Range own_slots) const;
};

// A basis function that is neither even nor odd in longitude counts as two functions here, its two parts.
struct SpectralTables {
  const void* filters = nullptr;
  const uint8_t* odd = nullptr;
  // Both are undefined if every basis function has one part.
  at::Tensor basis_functions;  // of each function
  at::Tensor parts;            // two per basis function; `functions` stands for none
  int64_t functions = 0;
  std::array<std::array<LinkedRings, 2>, 2> sides;

  const LinkedRings& rings(bool adjoint, Side side) const {
    return sides[adjoint ? 1 : 0][side == Side::Output ? 1 : 0];
  }
};

// `type` is that of the sums.
const SpectralTables& spectral_tables(const Call& call, const ConvLayer& layer, at::ScalarType type);

}  // namespace discosphere::detail::gpu
