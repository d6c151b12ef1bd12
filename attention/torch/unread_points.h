// Among the user's points, those of area 0 may hold anything, as land does in an ocean's field. The kernels
// give them no weight. But a projection's gradient multiplies what they hold by 0, which does not cancel a
// NaN, and in global attention a fill value's score can outweigh any finite bias. There the same goes for the
// zeros under a mask, which would also spoil the centring of conditioning.h.
#pragma once

#include <discosphere/attention/torch/settings.h>

namespace discosphere::detail {

// Such keys and values become copies of a point that is read, and bad values in such queries become 0. In an
// exported program the points are at hand once `after` has been computed. The settings' mask then hides
// those points too.
Qkv without_unread_points(const Qkv& fields, AttentionSettings& settings, const at::Tensor& after);

// For the operator points_with_area: (1, 1, rows, columns) of the keys' or the queries' grid, on the CPU.
at::Tensor flags_of_area(const AttentionPlan& plan, bool of_keys);

}  // namespace discosphere::detail
