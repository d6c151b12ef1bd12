// Estimated from the H100's data sheet, not measured. The GPU check's tuning stage writes this file anew.
#pragma once

#include <discosphere/gpu/costs.h>

namespace discosphere::detail::gpu {

inline constexpr Costs kSm90{
    .architecture = 90,
    .picoseconds{
        .launch = 4e+06,
        .memory_byte = 0.36,
        .cached_byte = 0.2,
        .scalar_atomic = 2.5,
        .vector_atomic = 0.9,
        .library_float_product = 0.04,
        .library_tf32_product = 0.0055,
        .library_half_product = 0.003,
        .narrow_product = 0.3,
        .stencil_product = 0.06,
        .fused_stencil_product = 0.06,
        .fused_float_product = 0.06,
        .fused_tf32_product = 0.012,
        .fused_half_product = 0.006,
        .folded_product = 0.2,
        .folded_sum = 1,
        .library_fft_value = 7,
        .own_fft_value = 2,
        .expand_product = 0.07,
        .contract_product = 0.3,
        .mode_stencil_product = 0.09,
        .mode_mixing_product = 0.09,
        .mode_spreading_product = 0.2,
        .attention_product = 0.15,
        .tiled_attention_product = 0.016,
    },
};

}  // namespace discosphere::detail::gpu
