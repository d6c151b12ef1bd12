// Objects derived from an immutable one, made on first use and kept for as long as it lives.
#pragma once

#include <discosphere/support/fork.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <string>

namespace discosphere::detail {

class Attachments {
 public:
  // One key always goes with one type. `make` returns a shared pointer, and runs outside the lock.
  template <class T, class Make>
  T& get(const std::string& key, const Make& make) {
    std::unique_lock lock(mutex_);
    auto entry = objects_.find(key);
    if (entry == objects_.end()) {
      lock.unlock();
      std::shared_ptr<T> fresh = make();
      lock.lock();
      entry = objects_.try_emplace(key, std::move(fresh)).first;
    }
    return *static_cast<T*>(entry->second.get());
  }

  // Large objects report their size here.
  std::atomic<size_t> bytes{0};

 private:
  ForkSafeMutex mutex_;
  std::map<std::string, std::shared_ptr<void>> objects_;
};

}  // namespace discosphere::detail
