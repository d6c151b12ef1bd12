// What a transform keeps on a GPU.
#pragma once

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/harmonics/cuda/kernels.h>
#include <discosphere/harmonics/plan.h>

namespace discosphere::detail::gpu {

// cuBLAS's batches have one shape, so consecutive orders are padded to the degrees of their first.
struct OrderBlock {
  Range orders;
  int64_t rows_before;
  at::Tensor values;  // (orders · 2 parities, rows, functions · pairs)
};

struct LegendreOnDevice {
  std::vector<OrderBlock> blocks;
  int64_t rows = 0;
  int64_t padded_degrees = 0;
  const DeviceOrder* order_rows = nullptr;
};

// So many adjacent rings of one length.
struct RingGroup {
  int64_t length;
  int64_t count;
};

struct RingsOnDevice {
  DeviceHarmonics plan;
  std::vector<RingGroup> groups;
  int64_t modes = 0;  // of all rings, in `spectra`
};

// Both by the type of the sums.
struct LegendreTables {
  DeviceTable<at::ScalarType, LegendreOnDevice> values;
};

struct HarmonicTables {
  DeviceTable<at::ScalarType, RingsOnDevice> rings;
};

LegendreOnDevice upload_legendre(TableMemory& memory, const LegendreFunctions& legendre, at::ScalarType type);
RingsOnDevice upload_rings(TableMemory& memory, const HarmonicPlan& plan, const LegendreOnDevice& legendre,
                           at::ScalarType type);

}  // namespace discosphere::detail::gpu
