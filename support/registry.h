// The one place where plans, and the grids under them, are shared.
//
// An object stays findable while anyone holds it. The most recently used ones are also held here, within one
// budget, for callers that have only a spec: exported programs and the functional forms.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <typeinfo>

namespace discosphere::detail {

class Registered {
 public:
  virtual ~Registered() = default;

  // On the host and on all devices.
  size_t bytes() const { return bytes_; }
  void count_bytes(size_t more) const { bytes_ += more; }

 private:
  mutable std::atomic<size_t> bytes_{0};
};

// The first object of this type that matches, or else `fresh`, which is added unless it is null. `matches`
// runs under the registry's lock, and must only compare.
std::shared_ptr<const Registered> find_or_add(const std::type_info& type,
                                              const std::function<bool(const Registered&)>& matches,
                                              const std::shared_ptr<const Registered>& fresh);

template <class T, class Matches>
std::shared_ptr<const T> find_registered(const Matches& matches,
                                         const std::shared_ptr<const T>& fresh = nullptr) {
  const auto typed = [&](const Registered& object) { return matches(static_cast<const T&>(object)); };
  return std::static_pointer_cast<const T>(find_or_add(typeid(T), typed, fresh));
}

// Builds T(arguments...) if none matches. That may be slow and may use the registry, so it happens outside
// the lock. If two threads race, both get the object that arrived first.
template <class T, class Matches, class... Arguments>
std::shared_ptr<const T> find_or_build(const Matches& matches, const Arguments&... arguments) {
  if (auto found = find_registered<T>(matches)) return found;
  return find_registered<T>(matches, std::make_shared<const T>(arguments...));
}

}  // namespace discosphere::detail
