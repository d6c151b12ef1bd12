// Where a field's points lie on the sphere.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace discosphere {

class Grid;

namespace detail {
// Estimates for a grid whose rings are still to be computed, at length. Empty for any other.
std::vector<double> rough_colatitudes(const Grid& grid);
}  // namespace detail

// Rings of constant colatitude, north first, each with evenly spaced longitudes running east.
// An immutable value that is cheap to copy. Angles are in radians.
class Grid {
 public:
  static Grid equiangular(int64_t nlat, int64_t nlon);
  static Grid legendre_gauss(int64_t nlat, int64_t nlon);
  static Grid lobatto(int64_t nlat, int64_t nlon);
  static Grid equiangular_trapezoidal(int64_t nlat, int64_t nlon);
  static Grid equidistant(int64_t nlat, int64_t nlon);

  // One of the above by its torch-harmonics name, such as "legendre-gauss" or "trapezoidal".
  static Grid named(std::string_view name, int64_t nlat, int64_t nlon);

  // `weights` are the rings' relative areas and are rescaled to sum to 2. If there are none, each ring
  // gets the area between the midpoints to its neighbours, and an edge ring all of it up to its pole, with a
  // warning if that is far.
  static Grid from_rings(std::vector<double> colatitudes, std::vector<double> weights, int64_t nlon,
                         double first_longitude = 0);

  // "custom" for a grid made from rings.
  const std::string& name() const;
  int64_t nlat() const;
  // The number of points on the longest ring.
  int64_t nlon() const;
  const std::vector<double>& colatitudes() const;
  const std::vector<double>& weights() const;
  double first_longitude() const;

  // Equal grids have the same points and weights, whatever their names.
  bool operator==(const Grid& other) const;

 private:
  friend std::vector<double> detail::rough_colatitudes(const Grid& grid);
  struct Data;
  explicit Grid(std::shared_ptr<const Data> data);

  std::shared_ptr<const Data> data_;
};

std::ostream& operator<<(std::ostream& stream, const Grid& grid);

}  // namespace discosphere
