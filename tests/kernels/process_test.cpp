// Forks and interrupts.
#include "support.h"

#include <discosphere/support/interrupt.h>
#include <discosphere/support/registry.h>

#include <sys/wait.h>
#include <unistd.h>

#include <latch>

namespace {

using namespace support;
namespace detail = ds::detail;

// The registry compares objects while it holds its lock.
TEST(Fork, AChildCanUseTheRegistryThatAnotherThreadHadLocked) {
  struct Object : detail::Registered {};
  std::atomic<bool> asked = false;
  const auto slowly = [&](const Object&) {
    if (!asked.exchange(true)) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    return true;
  };
  const auto held = detail::find_or_build<Object>([](const Object&) { return true; });
  const auto look_up = [&] { detail::find_or_build<Object>(slowly); };
  const std::jthread holder(look_up);
  while (!asked) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    alarm(10);
    look_up();
    _exit(0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Interrupt, EndsTheTasksOfOtherThreadsWhileTheCallerIsIdle) {
  static const std::thread::id caller = std::this_thread::get_id();
  detail::set_interrupt_poll([] {
    if (std::this_thread::get_id() == caller) throw std::runtime_error("Ctrl-C");
  });
  const detail::Executor with_the_caller{2, [](int64_t, const detail::Executor::Task& task) {
                                           const std::jthread other(task, 1);
                                           task(0);
                                         }};
  std::latch both_started(2);
  const auto endless_elsewhere = [&](int64_t) {
    both_started.arrive_and_wait();
    while (std::this_thread::get_id() != caller) detail::check_interrupt();
  };
  EXPECT_REFUSED(detail::run_interruptibly(with_the_caller, 2, endless_elsewhere), "Ctrl-C");
  detail::set_interrupt_poll(nullptr);
}

}  // namespace
