#include <discosphere/gpu/gpu.h>

#include <discosphere/support/fork.h>
#include <discosphere/support/require.h>

#include <limits>
#include <map>
#include <mutex>

namespace discosphere::detail::gpu {

void prepare_launch(const Gpu& gpu, int64_t blocks, int64_t shared_bytes,
                    void (*allow)(const Gpu&, int64_t)) {
  require(blocks <= std::numeric_limits<int32_t>::max(), "the input needs ", blocks,
          " thread blocks, and CUDA allows 2^31 - 1; split the batch");
  constexpr int64_t kWithoutOptIn = int64_t{48} << 10;
  if (shared_bytes <= kWithoutOptIn) return;

  // An allowance only grows, since another thread may be about to use it.
  static ForkSafeMutex mutex;
  static std::map<std::pair<uintptr_t, int>, int64_t> allowances;
  const std::scoped_lock lock(mutex);
  int64_t& allowance = allowances[{reinterpret_cast<uintptr_t>(allow), gpu.index}];
  if (allowance >= shared_bytes) return;
  allow(gpu, shared_bytes);
  allowance = shared_bytes;
}

void report_cuda_error(const char* action, const char* error, bool wrong_architecture) {
  throw std::runtime_error(
      concat("discosphere could not ", action, ": ", error,
             wrong_architecture ? "; rebuild it with this card among CMAKE_CUDA_ARCHITECTURES" : ""));
}

}  // namespace discosphere::detail::gpu
