// The CPU kernel of pooling and interpolation, in both directions.
#pragma once

#include <discosphere/resample/separable_map.h>
#include <discosphere/support/executor.h>
#include <discosphere/support/field.h>

namespace discosphere::detail {

// The fields' samples are batch × level. With `angles`, each sum first moves its later terms by whole turns
// to within half a turn of its first.
void apply_map(const SeparableMap& map, bool angles, ConstField source, Field target,
               const Executor& executor);

}  // namespace discosphere::detail
