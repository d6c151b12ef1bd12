#include <discosphere/runtime/threads.h>

#include <ATen/Parallel.h>

#include <algorithm>
#include <atomic>

#if AT_PARALLEL_OPENMP && !defined(_OPENMP)
#error "Compile with OpenMP: without it at::parallel_for silently uses one thread."
#endif

namespace discosphere::detail {

Executor torch_executor() {
  const int64_t workers = at::in_parallel_region() ? 1 : at::get_num_threads();
  return {workers, [workers](int64_t count, const Executor::Task& task) {
            // at::parallel_for splits evenly, so each thread draws tasks from a shared counter instead.
            std::atomic<int64_t> next{0};
            at::parallel_for(0, std::min(workers, count), 1, [&](int64_t, int64_t) {
              for (int64_t i = next++; i < count; i = next++) task(i);
            });
          }};
}

}  // namespace discosphere::detail
