// The map of harmonics/plan.h and its transpose, on a CPU.
#pragma once

#include <discosphere/harmonics/plan.h>
#include <discosphere/support/executor.h>
#include <discosphere/support/field.h>

namespace discosphere::detail {

// The components of a vector follow each other along the rows, so `field` has components · the grid's rows.
// `coefficients` has components · lmax rows of mmax complex numbers, whose parts have the type of the field's
// sums. Either may be in planes.
void to_coefficients(const HarmonicPlan& plan, ConstField field, Field coefficients,
                     const Executor& executor);
void to_field(const HarmonicPlan& plan, ConstField coefficients, Field field, const Executor& executor);

}  // namespace discosphere::detail
