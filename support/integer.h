// Integer division that behaves on negative numerators. Every divisor is positive.
#pragma once

#include <cstdint>

namespace discosphere::detail {

constexpr int64_t wrap(int64_t value, int64_t period) {
  const int64_t rest = value % period;
  return rest < 0 ? rest + period : rest;
}

constexpr int64_t floor_div(int64_t value, int64_t divisor) {
  return (value - wrap(value, divisor)) / divisor;
}

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return floor_div(value + divisor - 1, divisor); }

constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

// The size of the fewest pieces of at most `most` that cover `count`, evened out so that the last is no
// sliver: 10 with at most 9 gives 5.
constexpr int64_t even_step(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

}  // namespace discosphere::detail
