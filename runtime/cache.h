// Shares immutable objects between everyone who asks for the same key.
#pragma once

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

  Pointer find_or_insert(std::string_view key, const Pointer& fresh) {
    const std::scoped_lock lock(mutex_);
    const auto entry = alive_.find(key);
    Pointer object = entry == alive_.end() ? nullptr : entry->second.lock();
    if (!object && !fresh) return nullptr;
    if (!object) {
      object = fresh;
      std::erase_if(alive_, [](const auto& pair) { return pair.second.expired(); });
      alive_.insert_or_assign(std::string(key), object);
    }
    touch(object);
    return object;
  }

  void touch(const Pointer& object) {
    std::erase(recent_, object);
    recent_.push_front(object);
    size_t kept = 1;
    for (size_t bytes = object->bytes(); kept < std::min(recent_.size(), kRecentCount); ++kept) {
      bytes += recent_[kept]->bytes();
      if (bytes > kRecentBytes) break;
    }
    recent_.resize(kept);
  }

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const T>, std::less<>> alive_;
  std::deque<Pointer> recent_;
};

}  // namespace discosphere::detail
