#include <discosphere/support/registry.h>

#include <discosphere/support/clear_cache.h>
#include <discosphere/support/field_memory.h>
#include <discosphere/support/fork.h>

#include <list>
#include <mutex>

namespace discosphere {
namespace detail {
namespace {

constexpr size_t kKeptBytes = size_t{1} << 30;
constexpr size_t kKeptObjects = 256;  // bounds the time of a search

struct Entry {
  const std::type_info* type;
  std::weak_ptr<const Registered> object;
  std::shared_ptr<const Registered> kept;  // null beyond the budget
  bool latest_of_its_type = true;
};

// These need no code to start or end, so there is no guard round their first use that a forked child could
// find taken.
ForkSafeMutex mutex;
std::list<Entry>* entries = nullptr;  // the most recently used first

// The latest of each type is kept whatever its size, or a program with one huge table would rebuild it after
// each of its other layers. Plans grow as they are used, so this is repeated at every search.
void apply_budget() {
  const Entry& first = entries->front();
  size_t objects = 0;
  size_t bytes = 0;
  for (Entry& entry : *entries) {
    if (*entry.type == *first.type) entry.latest_of_its_type = &entry == &first;
    if (!entry.kept || entry.latest_of_its_type) continue;
    bytes += entry.kept->bytes();
    if (++objects > kKeptObjects || bytes > kKeptBytes) entry.kept.reset();
  }
}

}  // namespace

std::shared_ptr<const Registered> find_or_add(const std::type_info& type,
                                              const std::function<bool(const Registered&)>& matches,
                                              const std::shared_ptr<const Registered>& fresh) {
  const std::scoped_lock lock(mutex);
  if (entries == nullptr) entries = new std::list<Entry>;
  for (auto entry = entries->begin(); entry != entries->end(); ++entry) {
    auto object = *entry->type == type ? entry->object.lock() : nullptr;
    if (!object || !matches(*object)) continue;
    entry->kept = object;
    entries->splice(entries->begin(), *entries, entry);
    apply_budget();
    return object;
  }
  if (!fresh) return nullptr;
  entries->remove_if([](const Entry& entry) { return entry.object.expired(); });
  entries->push_front({&type, fresh, fresh});
  apply_budget();
  return fresh;
}

}  // namespace detail

void clear_cache() {
  detail::free_idle_field_memory();
  const std::scoped_lock lock(detail::mutex);
  if (detail::entries == nullptr) return;
  for (detail::Entry& entry : *detail::entries) entry.kept.reset();
}

}  // namespace discosphere
