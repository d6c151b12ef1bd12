#include <discosphere/support/field_memory.h>

#include <discosphere/support/fork.h>
#include <discosphere/support/scratch.h>

#include <algorithm>
#include <new>

namespace discosphere::detail {
namespace {

// Lies just before a block's data. Idle blocks form a list, so a release never allocates, and a tensor may
// outlive every static object.
struct alignas(64) Header {
  size_t bytes;
  Header* older = nullptr;
};

constexpr std::align_val_t kAlignment{alignof(Header)};

ForkSafeMutex mutex;
Header* newest_idle = nullptr;
size_t idle_bytes = 0;
size_t used_bytes = 0;
size_t most_used_bytes = 0;

Header* unlink(Header*& link) {
  Header* const block = link;
  link = block->older;
  idle_bytes -= block->bytes;
  return block;
}

// The newest blocks that fit stay.
void keep_idle(size_t room) {
  for (Header** link = &newest_idle; *link != nullptr;) {
    if ((*link)->bytes > room) {
      ::operator delete(unlink(*link), kAlignment);
    } else {
      room -= (*link)->bytes;
      link = &(*link)->older;
    }
  }
}

}  // namespace

void* acquire_field_memory(size_t bytes) {
  const std::scoped_lock lock(mutex);
  Header** link = &newest_idle;
  while (*link != nullptr && (*link)->bytes != bytes) link = &(*link)->older;
  Header* block = nullptr;
  if (*link != nullptr) {
    block = unlink(*link);
  } else {
    keep_idle(most_used_bytes - std::min(most_used_bytes, used_bytes + bytes));
    block = new (::operator new(sizeof(Header) + bytes, kAlignment)) Header{bytes};
    advise_huge_pages(block + 1, bytes);
  }
  used_bytes += bytes;
  most_used_bytes = std::max(most_used_bytes, used_bytes);
  return block + 1;
}

void release_field_memory(void* data) {
  Header* const block = static_cast<Header*>(data) - 1;
  const std::scoped_lock lock(mutex);
  block->older = newest_idle;
  newest_idle = block;
  used_bytes -= block->bytes;
  idle_bytes += block->bytes;
  keep_idle(kMostIdleFieldBytes);
}

size_t idle_field_bytes() {
  const std::scoped_lock lock(mutex);
  return idle_bytes;
}

void free_idle_field_memory() {
  const std::scoped_lock lock(mutex);
  keep_idle(0);
  most_used_bytes = used_bytes;
}

}  // namespace discosphere::detail
