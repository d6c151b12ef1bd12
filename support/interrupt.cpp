#include <discosphere/support/interrupt.h>

#include <discosphere/support/scratch.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

namespace discosphere::detail {
namespace {

struct Abandoned : std::exception {};

std::atomic<void (*)()> interrupt_poll{nullptr};
// Of the run_interruptibly that this thread works for.
thread_local const std::atomic<bool>* run_has_failed = nullptr;

}  // namespace

void set_interrupt_poll(void (*poll)()) { interrupt_poll = poll; }

void check_interrupt() {
  if (run_has_failed != nullptr && *run_has_failed) throw Abandoned();
  if (const auto poll = interrupt_poll.load()) poll();
}

void run_interruptibly(const Executor& executor, int64_t count, const Executor::Task& task) {
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<int64_t> next{0};
  std::atomic<int64_t> done{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  executor.run(std::min(executor.workers, count), [&](int64_t) {
    const auto* outer = std::exchange(run_has_failed, &failed);
    try {
      for (int64_t i = next++; i < count; i = next++, ++done) task(i);
      // Only the caller's thread may hear of an interrupt, so it listens until the others are through.
      while (interrupt_poll.load() != nullptr && std::this_thread::get_id() == caller && done < count) {
        check_interrupt();
        std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    run_has_failed = outer;
  });
  if (failure) std::rethrow_exception(failure);
}

template <class T>
std::vector<T> zeros_interruptibly(int64_t count) {
  constexpr int64_t kAtOnce = int64_t{1} << 20;
  std::vector<T> zeros;
  zeros.reserve(count);
  advise_huge_pages(zeros.data(), count * sizeof(T));
  while (std::ssize(zeros) < count) {
    check_interrupt();
    zeros.resize(std::min(std::ssize(zeros) + kAtOnce, count));
  }
  return zeros;
}

template std::vector<float> zeros_interruptibly<float>(int64_t);
template std::vector<double> zeros_interruptibly<double>(int64_t);

}  // namespace discosphere::detail
