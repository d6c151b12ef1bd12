// How the two components of a vector field meet the two functions D = dP/dθ and Q = m · P / sin θ. With U and
// V for one Fourier mode of the southward and the eastward component, the coefficients are
//
//   spheroidal = Σ_rings D · U + Q · (−iV),      toroidal = Σ_rings D · (−V) + Q · (−iU).
//
// So each real number of the result takes, for each function, one real number of the mode with a sign. A
// scalar field is the case of function 0 and component 0. The CPU and the GPU share these rules.
#pragma once

namespace discosphere::detail {

// Real numbers are counted as 2 · component + (1 for an imaginary part). This map is its own inverse.
constexpr int source_number(int function, int number) { return function == 0 ? number : number ^ 3; }

constexpr int source_sign(int function, int number) {
  return (function == 0 ? number / 2 : number % 2) == 0 ? 1 : -1;
}

// The sign that a function takes on a ring's mirror image, for even l − m.
constexpr int image_sign(bool vector, int function) { return vector && function == 0 ? -1 : 1; }

}  // namespace discosphere::detail
