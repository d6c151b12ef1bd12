// How kernels reach the processor's bfloat16 matrix instructions without knowing whose code uses them.
#pragma once

#include <cstdint>

namespace discosphere::detail {

// C = A · B, or C += A · B, on one thread.
struct BFloat16Matrices {
  int64_t rows;
  int64_t columns;    // at most 64
  int64_t depth;      // even
  const uint16_t* a;  // [row][depth]
  int64_t a_stride;
  const uint16_t* b;  // [depth / 2][column][depth % 2], since the instructions multiply pairs
  float* c;           // [row][column]
  int64_t c_stride;
  bool accumulates;
};

using BFloat16Product = void (*)(const BFloat16Matrices&);

}  // namespace discosphere::detail
