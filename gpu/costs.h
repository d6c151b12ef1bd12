// The GPU's cost model. A pass is so many units of each kind of work, and its estimated time is the sum of
// their costs. That is linear in the costs, so a least-squares fit to timings finds them.
#pragma once

#include <array>
#include <string_view>
#include <utility>

namespace discosphere::detail::gpu {

// Either the counts of a pass, or a card's picoseconds for one of each. A product is one multiply-add.
struct Work {
  double launch = 0;
  double memory_byte = 0;  // to or from device memory
  double cached_byte = 0;  // of a band's K-fold matrix, which stays in L2
  double scalar_atomic = 0;
  double vector_atomic = 0;  // per float

  double library_float_product = 0;  // cuBLAS
  double library_tf32_product = 0;
  double library_half_product = 0;  // either 16-bit type
  double narrow_product = 0;
  double stencil_product = 0;

  double fused_stencil_product = 0;
  double fused_float_product = 0;
  double fused_tf32_product = 0;
  double fused_half_product = 0;
  double folded_product = 0;
  double folded_sum = 0;  // for one point and pair of channels, whatever its taps

  double library_fft_value = 0;  // per value of a ring, with both transposes
  double own_fft_value = 0;
  double expand_product = 0;
  double contract_product = 0;
  double mode_stencil_product = 0;  // these three in the kernels that fuse the spectral stencil and mixing
  double mode_mixing_product = 0;
  double mode_spreading_product = 0;

  double attention_product = 0;
  double tiled_attention_product = 0;  // masked pairs included

  Work& operator+=(const Work& other);
};

#define DISCOSPHERE_KIND(name) std::pair<std::string_view, double Work::*>(#name, &Work::name)
inline constexpr std::array kKindsOfWork{DISCOSPHERE_KIND(launch),
                                         DISCOSPHERE_KIND(memory_byte),
                                         DISCOSPHERE_KIND(cached_byte),
                                         DISCOSPHERE_KIND(scalar_atomic),
                                         DISCOSPHERE_KIND(vector_atomic),
                                         DISCOSPHERE_KIND(library_float_product),
                                         DISCOSPHERE_KIND(library_tf32_product),
                                         DISCOSPHERE_KIND(library_half_product),
                                         DISCOSPHERE_KIND(narrow_product),
                                         DISCOSPHERE_KIND(stencil_product),
                                         DISCOSPHERE_KIND(fused_stencil_product),
                                         DISCOSPHERE_KIND(fused_float_product),
                                         DISCOSPHERE_KIND(fused_tf32_product),
                                         DISCOSPHERE_KIND(fused_half_product),
                                         DISCOSPHERE_KIND(folded_product),
                                         DISCOSPHERE_KIND(folded_sum),
                                         DISCOSPHERE_KIND(library_fft_value),
                                         DISCOSPHERE_KIND(own_fft_value),
                                         DISCOSPHERE_KIND(expand_product),
                                         DISCOSPHERE_KIND(contract_product),
                                         DISCOSPHERE_KIND(mode_stencil_product),
                                         DISCOSPHERE_KIND(mode_mixing_product),
                                         DISCOSPHERE_KIND(mode_spreading_product),
                                         DISCOSPHERE_KIND(attention_product),
                                         DISCOSPHERE_KIND(tiled_attention_product)};
#undef DISCOSPHERE_KIND
static_assert(sizeof(Work) == kKindsOfWork.size() * sizeof(double));

struct Costs {
  int architecture;
  Work picoseconds;

  double milliseconds(const Work& work) const;
};

// Those of gpu/costs/ for the newest architecture up to this one, or else for the oldest.
const Costs& costs_of(int major_version);

}  // namespace discosphere::detail::gpu
