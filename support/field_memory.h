// Memory for the large fields that layers return. The system clears each fresh page, which takes up to a
// quarter of a step, so a freed block waits for the next field of its size.
#pragma once

#include <cstddef>

namespace discosphere::detail {

// malloc reuses smaller blocks by itself.
inline constexpr size_t kSmallestReusedField = size_t{4} << 20;
inline constexpr size_t kMostIdleFieldBytes = size_t{1} << 30;

// Uninitialised and aligned to a cache line. Idle blocks are freed first, so far that those and the used ones
// together take no more than the used ones once did.
void* acquire_field_memory(size_t bytes);
// On any thread.
void release_field_memory(void* data);

size_t idle_field_bytes();
void free_idle_field_memory();

}  // namespace discosphere::detail
