#include <discosphere/support/fork.h>

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace discosphere::detail {
namespace {

constexpr int kForking = -1;
constexpr std::chrono::microseconds kPause{20};

// How many locks are held or waited for, or kForking. A fork that waits keeps nobody out, so locks may nest.
std::atomic<int> holders{0};

void enter() {
  for (int count = holders; count == kForking || !holders.compare_exchange_weak(count, count + 1);
       count = holders) {
    if (count == kForking) std::this_thread::sleep_for(kPause);
  }
}

void leave() { --holders; }

void before_fork() {
  for (int none = 0; !holders.compare_exchange_strong(none, kForking); none = 0)
    std::this_thread::sleep_for(kPause);
}

void after_fork() { holders = 0; }

[[maybe_unused]] const int kForkHandlers = pthread_atfork(before_fork, after_fork, after_fork);

}  // namespace

void ForkSafeMutex::lock() {
  enter();
  mutex_.lock();
}

void ForkSafeMutex::unlock() {
  mutex_.unlock();
  leave();
}

NoFork::NoFork() { enter(); }
NoFork::~NoFork() { leave(); }

}  // namespace discosphere::detail
