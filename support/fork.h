// A child process has only the thread that forked, so a lock that another thread held would never open there.
// fork() therefore waits until no thread holds one of these.
#pragma once

#include <mutex>

namespace discosphere::detail {

// Whoever holds one must not fork, nor wait for Python: a thread that forks has the interpreter's lock.
class ForkSafeMutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

// The same for a scope that takes somebody else's lock.
class NoFork {
 public:
  NoFork();
  ~NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
};

}  // namespace discosphere::detail
