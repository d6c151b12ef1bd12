#pragma once

#include <discosphere/support/fork.h>

#include <hwy/aligned_allocator.h>

#include <vector>

namespace discosphere::detail {

// The memory in which a plan keeps its filters' spectra. FilterSpectra fills and reads it.
struct SpectraStore {
  ForkSafeMutex mutex;
  // One per ring, null until it is built: [block][arc][alias][component][mode].
  std::vector<hwy::AlignedFreeUniquePtr<uint8_t[]>> rings;
};

}  // namespace discosphere::detail
