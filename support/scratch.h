// Working memory for kernels. Blocks are kept per thread and reused, because faulting in fresh pages
// costs more than most kernels do.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace discosphere::detail {

struct ScratchRelease {
  size_t bytes = 0;
  void operator()(std::byte* block) const;
};

using ScratchBlock = std::unique_ptr<std::byte, ScratchRelease>;

ScratchBlock acquire_scratch(size_t bytes);

// Uninitialised and aligned to a cache line.
template <class T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(int64_t count) : block_(acquire_scratch(count * sizeof(T))) {}

  // Makes room for `count`, and may lose what it held.
  void reserve(int64_t count) {
    if (!block_ || count * sizeof(T) > block_.get_deleter().bytes) *this = Scratch(count);
  }

  T* data() const { return reinterpret_cast<T*>(block_.get()); }
  T& operator[](int64_t index) const { return data()[index]; }

 private:
  ScratchBlock block_;
};

// The most scratch in use at once, over all threads, since the previous call.
size_t take_scratch_peak();

// Asks the system to back a large, untouched buffer with huge pages.
void advise_huge_pages(void* data, size_t bytes);

}  // namespace discosphere::detail
