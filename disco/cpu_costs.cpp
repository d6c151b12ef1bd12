#include <discosphere/disco/cpu_costs.h>

namespace discosphere::detail {
namespace {

// Set by hand from timings of single kernels, in no particular unit. The script has not yet fitted them.
constexpr WorkTimes kAvx512{
    .product = 1.2,
    .tap = 1.25,
    .folded_product = 0.35,
    .unaligned_load = 3.15,
    .beyond_l1 = 3.2,
    .mode_product = 2.2,
    .from_memory = 14,
    .band_traffic = 28,
    .in_order = 7,
    .copy = 5,
    .transpose = 12,
    .fft_ends = 16,
    .fft_stage = 14,
    .call = 120,
    .band = 1e5,
    .pack_number = 2,
    .fold_value = 4,
    .find_tap = 60,
    .sum_lanes = 12,
};

// In nanoseconds, fitted on an AMD EPYC with Zen 3 cores. They also stand in for narrower vectors.
constexpr WorkTimes kAvx2{
    .product = 0.184,
    .tap = 0.18,
    .folded_product = 0.0755,
    .unaligned_load = 0.254,
    .beyond_l1 = 0.0936,
    .mode_product = 0.322,
    .from_memory = 0.619,
    .band_traffic = 5.02,
    .in_order = 0.294,
    .copy = 0.618,
    .transpose = 3.54,
    .fft_ends = 7.6,
    .fft_stage = 1.22,
    .call = 34.5,
    .band = 4.34e+04,
    .pack_number = 0.323,
    .fold_value = 0.401,
    .find_tap = 4.17,
    .sum_lanes = 0.955,
};

}  // namespace

CpuCosts costs_for(VectorShape vectors) { return {vectors, vectors.floats >= 16 ? kAvx512 : kAvx2}; }

CpuCosts processors_costs(bool mixes_in_bfloat16) {
  CpuCosts costs = costs_for(vector_shape());
  costs.mixes_in_bfloat16 = mixes_in_bfloat16;
  return costs;
}

}  // namespace discosphere::detail
