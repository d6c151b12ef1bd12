// What the CPU's convolution kernels take for each kind of work. Only the ratios matter.
#pragma once

#include <discosphere/simd/instruction_set.h>

namespace discosphere::detail {

// An estimate is linear in these, so bench/fit_cpu_costs.py can fit them.
struct WorkTimes {
  // For one vector.
  double product;         // a multiply-add in a matrix product
  double tap;             // one in the tiled stencil
  double folded_product;  // one in the folded kernel
  double unaligned_load;  // the folded kernel's loads straddle cache lines
  double beyond_l1;       // what one of those takes more from L2
  double mode_product;    // filter times ring, both loaded
  double from_memory;     // a vector that is in no cache
  double band_traffic;    // writing a vector of a band's spectra, and reading it again
  double in_order;        // one that is read from memory in order, as the filters' spectra are
  double copy;            // from cache to cache
  double transpose;
  double fft_ends;   // a complex vector's way from and to real numbers
  double fft_stage;  // and through one stage
  // For one number, or once.
  double call;         // setting up one register tile
  double band;         // waking threads
  double pack_number;  // moving a table value or a weight to where a kernel reads it
  double fold_value;   // reading a table value to fold it
  double find_tap;     // placing one tap among the folded kernel's rows
  double sum_lanes;    // adding up a vector, for one tap's gradient
};

struct CpuCosts {
  VectorShape vectors;
  WorkTimes times;
  bool mixes_in_bfloat16 = false;
};

CpuCosts costs_for(VectorShape vectors);
// For the instruction set that the kernels use.
CpuCosts processors_costs(bool mixes_in_bfloat16 = false);

}  // namespace discosphere::detail
