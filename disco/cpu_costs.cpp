#include <discosphere/disco/cpu_costs.h>

namespace discosphere::detail {
namespace {

// In nanoseconds, fitted on an AMD EPYC with Zen 5 cores.
constexpr WorkTimes kAvx512{
    .product = 0.236,
    .tap = 0.22,
    .folded_product = 0.247,
    .unaligned_load = 0.393,
    .beyond_l1 = 0.155,
    .mode_product = 0.56,
    .from_memory = 3.69,
    .band_traffic = 10.9,
    .in_order = 0.338,
    .copy = 0.986,
    .transpose = 4.78,
    .fft_ends = 9.91,
    .fft_stage = 2.32,
    .call = 40.7,
    .band = 4.83e+03,
    .pack_number = 0.415,
    .fold_value = 0.33,
    .find_tap = 2.9,
    .sum_lanes = 2.25,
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
