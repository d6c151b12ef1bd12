#include <discosphere/basis/filter_basis.h>
#include <discosphere/basis/grid.h>
#include <discosphere/support/clear_cache.h>

int main() {
  using discosphere::Grid;
  const bool right = Grid::lobatto(5, 8).weights().size() == 5 && Grid::octahedral(1).areas().size() == 40 &&
                     Grid::healpix(2, discosphere::HealpixOrder::Nested).coords().size() == 48 &&
                     Grid::from_points({1, 1.5}, {0, 0}).node_spacing() > 0.49 &&
                     Grid::from_latlon({-90, 0, 90}, {-180, 0}).name() == "equiangular" &&
                     discosphere::FilterBasis::zernike(4).size() == 10;
  discosphere::clear_cache();
  return right ? 0 : 1;
}
