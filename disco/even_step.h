#pragma once

#include <discosphere/support/integer.h>

namespace discosphere::detail {

// The size of the fewest pieces of at most `most` that cover `count`, evened out so that the last is no
// sliver: 10 with at most 9 gives 5.
constexpr int64_t even_step(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

}  // namespace discosphere::detail
