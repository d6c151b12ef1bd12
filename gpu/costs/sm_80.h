// Estimated from the A100's data sheet, not measured. The GPU check's tuning stage writes this file anew.
#pragma once

#include <discosphere/gpu/costs.h>

namespace discosphere::detail::gpu {

inline constexpr Costs kSm80{
    .architecture = 80,
    .picoseconds{
        .launch = 4e+06,
        .memory_byte = 0.684,
        .cached_byte = 0.32,
        .scalar_atomic = 4,
        .vector_atomic = 4,
        .library_float_product = 0.112,
        .library_tf32_product = 0.0154,
        .library_half_product = 0.0078,
        .narrow_product = 0.48,
        .stencil_product = 0.15,
        .fused_stencil_product = 0.15,
        .fused_float_product = 0.15,
        .fused_tf32_product = 0.0228,
        .fused_half_product = 0.0114,
        .folded_product = 0.34,
        .folded_sum = 1.7,
        .library_fft_value = 13.3,
        .own_fft_value = 3.6,
        .expand_product = 0.175,
        .contract_product = 0.48,
        .mode_stencil_product = 0.16,
        .mode_mixing_product = 0.16,
        .mode_spreading_product = 0.34,
        .attention_product = 0.375,
        .tiled_attention_product = 0.0304,
    },
};

}  // namespace discosphere::detail::gpu
