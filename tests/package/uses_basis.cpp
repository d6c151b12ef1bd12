#include <discosphere/basis/filter_basis.h>
#include <discosphere/basis/grid.h>
#include <discosphere/support/clear_cache.h>

int main() {
  const bool right = discosphere::Grid::lobatto(5, 8).weights().size() == 5 &&
                     discosphere::FilterBasis::zernike(4).size() == 10;
  discosphere::clear_cache();
  return right ? 0 : 1;
}
