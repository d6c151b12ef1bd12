#pragma once

#include <discosphere/support/fork.h>
#include <discosphere/support/memo.h>

#include <hwy/aligned_allocator.h>

#include <any>
#include <vector>

namespace discosphere::detail {

// The memory in which a plan keeps its filters' spectra. FilterSpectra fills and reads it.
struct SpectraStore {
  ForkSafeMutex mutex;
  // One per ring, null until it is built: [block][arc][alias][component][mode].
  std::vector<hwy::AlignedFreeUniquePtr<uint8_t[]>> rings;
  // RingTransforms, whose type differs between instruction sets, by longitudes and aliases.
  Memo<std::pair<int64_t, int64_t>, std::any> transforms;
};

}  // namespace discosphere::detail
