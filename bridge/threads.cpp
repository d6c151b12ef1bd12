#include <discosphere/bridge/threads.h>

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <variant>

namespace discosphere::detail {
namespace {

// at::parallel_for is compiled into its caller: without OpenMP it uses one thread, and with Clang's it brings
// a second runtime. A TensorIterator's loop is compiled into LibTorch, and so runs on LibTorch's own threads.
void on_threads(int64_t count, const std::function<void()>& work) {
  if (count <= 1) return work();
  const at::TensorBase one_per_thread = at::detail::empty_cpu({count}, at::kByte);
  at::TensorIteratorConfig()
      .add_const_input(one_per_thread)
      .build()
      .for_each([&](char**, const int64_t*, int64_t, int64_t) { work(); }, /*grain_size=*/1);
}

// For as long as it lives, on its own thread.
class FlushSubnormals {
 public:
  FlushSubnormals() {
    std::fegetenv(&callers_);
    at::Context::setFlushDenormal(true);
  }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { std::fesetenv(&callers_); }

 private:
  std::fenv_t callers_{};
};

// Each thread holds a `State` while it works.
template <class State>
Executor executor_with() {
  const int64_t workers = at::in_parallel_region() ? 1 : at::get_num_threads();
  return {workers, [workers](int64_t count, const Executor::Task& task) {
            // Tasks differ in cost, so each thread draws them from a shared counter.
            std::atomic<int64_t> next{0};
            on_threads(std::min(workers, count), [&] {
              [[maybe_unused]] const State state{};
              for (int64_t i = next++; i < count; i = next++) task(i);
            });
          }};
}

[[maybe_unused]] const bool kBuildsTablesOnThreads = (set_table_executor(torch_executor), true);

}  // namespace

Executor torch_executor() { return executor_with<std::monostate>(); }
Executor flushing_executor() { return executor_with<FlushSubnormals>(); }

}  // namespace discosphere::detail
