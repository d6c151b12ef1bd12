#pragma once

#include <discosphere/support/bfloat16_product.h>

namespace discosphere::detail {

// oneDNN's, through LibTorch. Null on a processor without AVX512-BF16 or AMX, and if oneDNN is switched off.
BFloat16Product processors_bfloat16_product();

}  // namespace discosphere::detail
