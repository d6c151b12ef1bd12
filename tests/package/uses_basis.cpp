#include <discosphere/basis/filter_basis.h>
#include <discosphere/basis/grid.h>

int main() {
  const bool right = discosphere::Grid::lobatto(5, 8).weights().size() == 5 &&
                     discosphere::FilterBasis::zernike(4).size() == 10;
  return right ? 0 : 1;
}
