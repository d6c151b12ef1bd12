#pragma once

#include <cstdint>

namespace bench {

// Packs `right` once, as kernels do, and then computes product = left · right `repeats` times on this thread.
// All are row-major: (rows, depth), (depth, columns) and (rows, columns), with `columns` a multiple of 16.
void repeat_our_product(const float* left, const float* right, float* product, int64_t rows, int64_t depth,
                        int64_t columns, int64_t repeats);

}  // namespace bench
