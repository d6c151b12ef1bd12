// Sizes in terms of a CPU's cache lines.
#pragma once

#include <discosphere/support/integer.h>

namespace discosphere::detail {

inline constexpr int64_t kCacheLineBytes = 64;

template <class T>
inline constexpr int64_t kPerCacheLine = kCacheLineBytes / sizeof(T);

// Rounds a count of Ts up to an odd number of lines. Rows that lie so far apart spread over all of a cache's
// sets, where rows a power of two apart would evict each other.
template <class T>
constexpr int64_t padded_to_odd_lines(int64_t count) {
  return (ceil_div(count, kPerCacheLine<T>) | 1) * kPerCacheLine<T>;
}

}  // namespace discosphere::detail
