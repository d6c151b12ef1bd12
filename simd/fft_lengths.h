// How the FFT takes a length apart. The cost model counts by the same rules.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

namespace discosphere::detail {

// Those that have a butterfly, in the order of their stages.
inline constexpr int kRadices[] = {4, 2, 3, 5, 7};

// Their product lacks any larger prime factors.
inline std::vector<int64_t> radices_of(int64_t length) {
  std::vector<int64_t> radices;
  for (const int64_t radix : kRadices) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

inline bool have_butterflies(int64_t length) {
  const std::vector<int64_t> radices = radices_of(length);
  return std::accumulate(radices.begin(), radices.end(), int64_t{1}, std::multiplies()) == length;
}

// What the butterflies work on, for the first `modes` of a complex transform.
inline int64_t inner_fft_length(int64_t length, int64_t modes) {
  if (have_butterflies(length)) return length;
  int64_t quarter = (length + modes + 2) / 4;  // the stages of radix 4 are the fastest
  while (quarter % 7 == 0 || !have_butterflies(quarter)) ++quarter;
  return 4 * quarter;
}

}  // namespace discosphere::detail
