// Values that an immutable object derives on first use, and keeps for as long as it lives.
#pragma once

#include <discosphere/support/fork.h>

#include <map>
#include <memory>
#include <mutex>
#include <variant>

namespace discosphere::detail {

// Only callers of get need the definition of Value.
template <class Key, class Value>
class Memo {
 public:
  // `make` runs outside the lock. If two threads race, both get the value that arrived first.
  template <class Make>
  Value& get(const Key& key, const Make& make) const {
    if (Value* found = find(key)) return *found;
    std::shared_ptr<Value> fresh(new Value(make()));  // NOLINT(modernize-make-shared): it may not be movable
    const std::scoped_lock lock(mutex_);
    return *values_.try_emplace(key, std::move(fresh)).first->second;
  }

  Value* find(const Key& key = {}) const {
    const std::scoped_lock lock(mutex_);
    const auto entry = values_.find(key);
    return entry == values_.end() ? nullptr : entry->second.get();
  }

  template <class Make>
  Value& get(const Make& make) const {
    return get(Key(), make);
  }

 private:
  mutable ForkSafeMutex mutex_;
  mutable std::map<Key, std::shared_ptr<Value>> values_;
};

using NoKey = std::monostate;

template <class Value>
using Lazy = Memo<NoKey, Value>;

}  // namespace discosphere::detail
