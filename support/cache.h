// Shares immutable objects between everyone who asks for the same key.
#pragma once

#include <discosphere/support/fork.h>

#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace discosphere::detail {

// An object stays findable while anyone holds it. The most recently used ones are also held here, for
// callers that keep only the key: exported programs and the functional forms. T has bytes().
//
// A cache is a static variable, and is never freed. It needs no code to start or end, so there is no guard
// round its first use that a forked child could find taken.
template <class T>
class Cache {
 public:
  using Pointer = std::shared_ptr<const T>;

  // `make` runs outside the lock: it may be slow, and may use this cache. If two threads race, both
  // get the object that arrived first.
  template <class Make>
  Pointer get(std::string_view key, const Make& make) {
    if (Pointer found = find_or_insert(key, nullptr)) return found;
    return find_or_insert(key, make());
  }

 private:
  static constexpr size_t kRecentCount = 64;
  static constexpr size_t kRecentBytes = size_t{1} << 30;

  struct Entries {
    std::map<std::string, std::weak_ptr<const T>, std::less<>> alive;
    std::deque<Pointer> recent;
  };

  Pointer find_or_insert(std::string_view key, const Pointer& fresh) {
    const std::scoped_lock lock(mutex_);
    if (entries_ == nullptr) entries_ = new Entries;
    auto& alive = entries_->alive;
    const auto entry = alive.find(key);
    Pointer object = entry == alive.end() ? nullptr : entry->second.lock();
    if (!object && !fresh) return nullptr;
    if (!object) {
      object = fresh;
      std::erase_if(alive, [](const auto& pair) { return pair.second.expired(); });
      alive.insert_or_assign(std::string(key), object);
    }
    touch(object);
    return object;
  }

  void touch(const Pointer& object) {
    auto& recent = entries_->recent;
    std::erase(recent, object);
    recent.push_front(object);
    size_t kept = 1;
    for (size_t bytes = object->bytes(); kept < std::min(recent.size(), kRecentCount); ++kept) {
      bytes += recent[kept]->bytes();
      if (bytes > kRecentBytes) break;
    }
    recent.resize(kept);
  }

  ForkSafeMutex mutex_;
  Entries* entries_ = nullptr;
};

}  // namespace discosphere::detail
