// The formulas of the built-in filter bases.
#pragma once

#include <discosphere/basis/filter_basis.h>
#include <discosphere/basis/release_rules.h>

namespace discosphere::detail {

// Writes all K functions at distance r and bearing φ from the centre. `own` arrives as all ones; a
// function whose own support misses the place clears its entry. Safe to call from many threads.
using BasisEvaluator = std::function<void(double r, double phi, double* values, uint8_t* own)>;

struct BasisDefinition {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<bool> isotropic;  // one entry per function
  // A built-in basis has an evaluator for each disk radius; the user's has a function.
  std::function<BasisEvaluator(double radius, const ReleaseRules& rules)> evaluator = nullptr;
  FilterBasis::BatchFunction user_function = nullptr;
  uint64_t user_id = 0;  // tells the user's functions apart in the registry
};

BasisDefinition define_hats(int64_t radial, int64_t angular);
BasisDefinition define_waves(int64_t m, int64_t n, bool unit_norm);
BasisDefinition define_radial_waves(int64_t count);
BasisDefinition define_zernike(int64_t orders);
BasisDefinition define_fourier_bessel(int64_t radial, int64_t angular);

}  // namespace discosphere::detail
