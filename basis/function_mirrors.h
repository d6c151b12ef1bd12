// How a basis behaves in a mirror. Most bases turn into themselves, in another order and with other signs, so
// that one disk's values serve its mirror images too.
#pragma once

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/neighbor_view.h>

namespace discosphere::detail {

inline constexpr int kMirrorSets = 4;  // none, kEastWest, kNorthSouth, and both

struct FunctionMirrors {
  uint8_t mirrors = 0;                // those in which the basis turns into itself
  std::vector<FunctionImage> images;  // [a DiskImage's mirrors][k]

  const FunctionImage* under(uint8_t some) const {
    return images.data() + images.size() / kMirrorSets * some;
  }
};

// By trial, on many places. Finds none without an evaluator. `with_supports` also demands that the functions'
// own supports turn into each other, which those of hats fail to do at the centre.
FunctionMirrors find_function_mirrors(const BasisEvaluator& evaluator, int64_t size, double radius,
                                      bool with_supports);

}  // namespace discosphere::detail
