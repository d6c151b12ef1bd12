// Where a field's points lie on the sphere.
#pragma once

#include <array>
#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace discosphere {

class Grid;

namespace detail {
struct GridData;
const GridData& data_of(const Grid& grid);
Grid grid_of(std::shared_ptr<const GridData> data);
}  // namespace detail

// How the points of a HEALPix grid are numbered.
enum class HealpixOrder : uint8_t {
  Ring,    // north to south, then east
  Nested,  // by face, with the bits of a face's two coordinates interleaved
  Xy,      // by face, then row by row, as earth2grid's HEALPIX_PAD_XY
};

// From "ring", "nested" or "xy".
HealpixOrder healpix_order_named(std::string_view name);
std::string_view name_of(HealpixOrder order);

// An immutable value that is cheap to copy. Angles are in radians, except in from_latlon.
//
// A regular grid has rings of constant colatitude, all with the same evenly spaced longitudes running east.
// Any other grid is flat: a list of points, each with an area. docs/grids.md shows them all.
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

  // 12 · nside² points of equal area.
  static Grid healpix(int64_t nside, HealpixOrder order = HealpixOrder::Ring);
  // ECMWF's O_n: 2n Gaussian rings, of 20, 24 ... 4n + 16 points from either pole.
  static Grid octahedral(int64_t n);
  // Gaussian rings of these lengths, north first, each running east from longitude 0.
  static Grid reduced_gaussian(const std::vector<int64_t>& points_per_ring);
  // Any points. `areas` are in steradians, and equal shares of the sphere if there are none. A point of area
  // 0 is never read. `shape` has one or two entries, and is by default the number of points.
  static Grid from_points(const std::vector<double>& colatitudes, const std::vector<double>& longitudes,
                          const std::vector<double>& areas = {}, std::vector<int64_t> shape = {});
  // A file's two axes, in degrees and as they come; fields keep their order. The grid is regular if the
  // longitudes circle the globe evenly, and has exact nodes and weights if it is one of the named ones.
  static Grid from_latlon(const std::vector<double>& latitudes, const std::vector<double>& longitudes);

  // One of the names above, "custom" (from rings), "latlon", "box" (regional), "healpix", "octahedral",
  // "reduced-gaussian" or "points".
  const std::string& name() const;
  bool is_regular() const;

  // The last axes of a field.
  const std::vector<int64_t>& shape() const;
  int64_t npoints() const;
  // The colatitude and longitude of each point, and its area in steradians, in the order of a field.
  std::vector<std::array<double, 2>> coords() const;
  std::vector<double> areas() const;
  // The largest distance between neighbours, which is the default cutoff of a layer with a flat grid.
  double node_spacing() const;

  // The number of rings, and of points on the longest. The user's points count as rows of their shape.
  int64_t nlat() const;
  int64_t nlon() const;
  // Of each ring: north first, unless from_latlon got them south first. The user's points have no rings, and
  // these throw for them.
  const std::vector<double>& colatitudes() const;
  const std::vector<double>& weights() const;
  std::vector<int64_t> points_per_ring() const;
  // Of a regular grid or a box.
  double first_longitude() const;

  // Regular grids are equal if they have the same points and weights, whatever their names. Flat ones must
  // also be of one kind.
  bool operator==(const Grid& other) const;

 private:
  friend const detail::GridData& detail::data_of(const Grid& grid);
  friend Grid detail::grid_of(std::shared_ptr<const detail::GridData> data);
  explicit Grid(std::shared_ptr<const detail::GridData> data) : data_(std::move(data)) {}

  std::shared_ptr<const detail::GridData> data_;
};

std::ostream& operator<<(std::ostream& stream, const Grid& grid);

}  // namespace discosphere
