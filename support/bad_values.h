// Values that mark missing data: NaN, infinities, and fill values such as 1e20 and 9.97e36. A kernel that
// mixes more points than a disk holds, as an FFT does, must keep them out.
#pragma once

namespace discosphere::detail {

inline constexpr double kLargestGoodValue = 1e12;

template <class T>
constexpr bool is_good_value(T value) {
  constexpr auto kLimit = static_cast<T>(kLargestGoodValue);
  return (value < 0 ? -value : value) <= kLimit;
}

}  // namespace discosphere::detail
