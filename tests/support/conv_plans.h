// Plans and schedules for the oracle's filters, on which the CPU's and the GPU's kernels are tested.
#pragma once

#include "oracle.h"

#include <discosphere/disco/plan.h>

#include <random>

namespace support {

namespace ds = discosphere;

struct Channels {
  int64_t in;
  int64_t out;
  int64_t groups = 1;
};

inline ds::detail::StencilOptions options_of(const oracle::Filter& filter) {
  return {filter.in,
          filter.out,
          ds::FilterBasis::named(filter.basis, filter.shape),
          filter.cutoff,
          ds::normalization_named(filter.normalization),
          ds::zero_support_named(filter.zero_support),
          ds::kDefaultConvention,
          filter.transposed};
}

inline auto plan_of(const oracle::Filter& filter) { return ds::detail::ConvPlan::of(options_of(filter)); }

// Each ring goes to the spectral kernel with the probability `spectral_share`.
inline ds::detail::RingSplit random_split(const ds::Grid& grid, double spectral_share, std::mt19937& random) {
  ds::detail::RingSplit rings;
  for (int64_t ring = 0; ring < grid.nlat(); ++ring) {
    (std::bernoulli_distribution(spectral_share)(random) ? rings.spectral : rings.direct).push_back(ring);
  }
  return rings;
}

}  // namespace support
