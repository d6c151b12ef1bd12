// Forks and interrupts.
#include "support.h"

#include <discosphere/support/cache.h>
#include <discosphere/support/interrupt.h>

#include <sys/wait.h>
#include <unistd.h>

#include <latch>

namespace {

using namespace support;
namespace detail = ds::detail;

// A cache asks an object for its size while it holds its lock.
TEST(Fork, AChildCanUseACacheThatAnotherThreadHadLocked) {
  struct Slow {
    std::atomic<bool>* asked;

    size_t bytes() const {
      if (!asked->exchange(true)) std::this_thread::sleep_for(std::chrono::milliseconds(200));
      return 0;
    }
  };
  static constinit detail::Cache<Slow> cache;
  static std::atomic<bool> asked;
  asked = false;
  const auto look_up = [] { cache.get("key", [] { return std::make_shared<const Slow>(Slow{&asked}); }); };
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
