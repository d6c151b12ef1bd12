// The associated Legendre functions on a grid's rings: Y_lm = (−1)^m · P_lm(θ) · exp(imλ) is orthonormal.
//
// Three quarters of them are never computed. They are zero for l < m, and P_lm(π − θ) = (−1)^(l−m) P_lm(θ),
// so a ring and its mirror image share their values: the degrees with even l − m meet only the sum of the two
// rings, and the odd ones only their difference.
//
// Nor does a CPU store the rest. From P_mm, a recurrence in l gives one order's values faster than memory
// would.
#pragma once

#include <discosphere/support/field.h>
#include <discosphere/support/memo.h>
#include <discosphere/support/registry.h>

#include <vector>

namespace discosphere::detail {

namespace gpu {
struct LegendreTables;
}

// P_mm is a multiple of sin^m θ, and may be as small as exp(−l/e) where P_lm later grows to 1. So the
// recurrence runs on scaled values, which then fit a double for this many degrees.
inline constexpr double kLegendreScale = 0x1p960;
inline constexpr int64_t kMaxDegrees = 3500;

struct RingPair {
  int64_t ring;
  int64_t image;  // −1 on the equator, and where the grid has no such ring
};

// Where one order's values go. Degree l has the row data + parity · parity_stride + (l − m)/2 · row_stride,
// with the parity of l − m. A row has the layout [function][pair].
struct LegendreRows {
  void* data;
  Element element;  // Float32 or Float64
  int64_t parity_stride;
  int64_t row_stride;
};

// A scalar transform has one function, P_lm. A vector transform has two: dP_lm/dθ and m · P_lm / sin θ.
class LegendreFunctions : public Registered {
 public:
  struct Key {
    std::vector<double> colatitudes;  // north first
    int64_t degrees;
    int64_t orders;  // at most as many
    bool vector;

    bool operator==(const Key&) const = default;
  };

  explicit LegendreFunctions(Key of_key);

  int64_t functions() const { return key.vector ? 2 : 1; }

  // For each order, the first pair on which its values can matter to sums of this type. Nearer to the poles
  // they vanish like sin^m θ.
  std::vector<int64_t> first_pairs(Element element) const;

  // For the degrees from `order` on, and the pairs from `first_pair` on.
  void evaluate(int64_t order, int64_t first_pair, const LegendreRows& rows) const;

  const Key key;
  std::vector<RingPair> pairs;  // from the poles to the equator
  std::vector<double> cosines;  // [pair]
  std::vector<double> sines;
  // [order][pair]: kLegendreScale · P_mm, for vectors divided by sin θ. Their order 0 holds that of order 1.
  std::vector<double> starts;

  Lazy<gpu::LegendreTables> gpu_tables;
};

}  // namespace discosphere::detail
