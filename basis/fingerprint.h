// A few numbers that stand for a table. Rounding moves them by rounding, and any real change by more.
#pragma once

#include <discosphere/basis/footprint.h>
#include <discosphere/support/interrupt.h>

#include <array>

namespace discosphere::detail {

// The sum of the values' squares, then their products with four pseudo-random vectors. A value's factors
// follow from a hash of the points that it connects, not from where it is stored. Part of the saved format.
using Fingerprint = std::array<double, 5>;

// Continues a hash, which is 0 at the start.
uint64_t hashed(uint64_t hash, int64_t index);

void add_to_fingerprint(Fingerprint& sums, uint64_t hash, double value);

// Calls visit(the tap's hash, its arc, its number).
template <class Visit>
void for_each_hashed_tap(const Footprint& footprint, const Visit& visit) {
  for (int64_t ring = 0; ring < footprint.target().nlat; ++ring) {
    for (const Arc& arc : footprint.arcs(ring)) {
      const uint64_t hash = hashed(hashed(0, ring), arc.source_ring);
      for (int64_t n = 0; n < arc.length; ++n) {
        check_interrupt(arc.tap + n);
        visit(hashed(hash, wrap(arc.first + n, footprint.circle())), arc, arc.tap + n);
      }
    }
  }
}

// Unlike a fingerprint, this tells apart any two lists of numbers. Part of the saved format.
std::string digest_of(std::span<const double> values);

bool same_table(const Fingerprint& first, const Fingerprint& second);

}  // namespace discosphere::detail
