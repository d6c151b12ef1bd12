// The GPU kernel of pooling and interpolation, in both directions.
#pragma once

#include <discosphere/gpu/gpu.h>
#include <discosphere/support/field.h>

namespace discosphere::detail::gpu {

// An AxisMap in device memory.
struct DeviceAxis {
  int64_t sources = 0;
  int64_t targets = 0;
  const int64_t* begin = nullptr;  // of each target's terms
  const int64_t* source = nullptr;
  const void* weight = nullptr;  // in the type of the sums
};

// A SeparableMap in device memory.
struct DeviceMap {
  DeviceAxis level;
  DeviceAxis lat;
  DeviceAxis lon;
  DeviceAxis ring_sums;                  // with only those targets that have terms
  const int64_t* ring_sum_of = nullptr;  // per target ring: its place among those, or −1
};

// As apply_map on the CPU. `ring_sums` is scratch for [sample][target of ring_sums][channel] sums.
void apply_map(const Gpu& gpu, const DeviceMap& map, bool angles, ConstField source, void* ring_sums,
               Field target);

}  // namespace discosphere::detail::gpu
