// What mma.sync and ldmatrix do to the registers of a whole warp, by the fragment layouts of the PTX ISA.
#pragma once

#include "simulator.h"

namespace simulator {

struct WarpRegisters {
  uint32_t a[kWarp][4];  // also what ldmatrix fills
  uint32_t b[kWarp][2];
  float sums[kWarp][4];
  const void* rows[kWarp];
};

void multiply_fragments(WarpRegisters& registers, Factors factors, Fragment wrong);
void load_fragments(WarpRegisters& registers, bool transposed, Fragment wrong);

}  // namespace simulator
