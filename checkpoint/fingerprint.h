// A few numbers that stand for a table. Rounding moves them by rounding, and any real change by more.
#pragma once

#include <discosphere/basis/stencil.h>

#include <array>

namespace discosphere::detail {

struct Neighborhood;
struct Interpolation;

// The sum of the values' squares, then their products with four pseudo-random vectors. A value's factors
// follow from the points that it connects, not from where it is stored. Part of the saved format.
using Fingerprint = std::array<double, 5>;

Fingerprint fingerprint_of(const Stencil& stencil);
Fingerprint fingerprint_of(const Neighborhood& neighborhood);
Fingerprint fingerprint_of(const Interpolation& interpolation);

bool same_table(const Fingerprint& first, const Fingerprint& second);

}  // namespace discosphere::detail
