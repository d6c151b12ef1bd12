// Lets Ctrl-C end a long set-up. Python only notes a signal, and acts on it when it is asked to.
#pragma once

#include <discosphere/support/executor.h>

namespace discosphere::detail {

// `poll` is called often and on any thread, and throws to end that thread's work.
void set_interrupt_poll(void (*poll)());

// Long loops call this, with no lock held. May throw anything.
void check_interrupt();

// For loops whose steps are too short to check each.
inline void check_interrupt(int64_t step) {
  constexpr int64_t kStepsPerCheck = 512;
  if (step % kStepsPerCheck == 0) check_interrupt();
}

// Like executor.run, but once a task throws, the others end at their next check.
void run_interruptibly(const Executor& executor, int64_t count, const Executor::Task& task);

// Touching gigabytes of fresh memory takes seconds. For float and double.
template <class T = double>
std::vector<T> zeros_interruptibly(int64_t count);

}  // namespace discosphere::detail
