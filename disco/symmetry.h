// The mirror symmetries of a stencil, found from its values. They halve its spectra, twice.
#pragma once

#include <discosphere/basis/stencil.h>

#include <vector>

namespace discosphere::detail {

// The part of a basis function that is even in longitude has a real spectrum, the odd part an imaginary one.
struct Component {
  int64_t function;
  bool odd;
  bool second;  // the function's other part comes just before this one
};

struct Symmetry {
  // One per function for the smooth built-in bases, and up to two otherwise.
  std::vector<Component> components;
  // Per function, the factor between a ring's filter and its mirror image's. Empty if there is none.
  std::vector<int> north_south_signs;
};

Symmetry find_symmetry(const Stencil& stencil);

}  // namespace discosphere::detail
