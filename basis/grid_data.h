// What a Grid holds, and the views of it that tables are built from.
#pragma once

#include <discosphere/basis/grid.h>
#include <discosphere/basis/quadrature.h>
#include <discosphere/support/memo.h>
#include <discosphere/support/registry.h>

#include <optional>
#include <span>

namespace discosphere::detail {

inline constexpr double kCoincident = 1e-9;    // points closer than this are one
inline constexpr double kFloat32Slack = 1e-6;  // π read from a float32 file lies just past π

// In order of less and less structure, which comparisons rely on.
enum class GridKind : uint8_t {
  Regular,
  Healpix,
  ReducedGaussian,
  Box,     // rings with shared longitudes that do not circle the globe evenly
  Points,  // the user's
  Part,    // some points of another grid, for one rank of a split layer; never saved
};

// Every point of a grid, in the order of a field.
struct Points {
  std::vector<double> numbers;  // [colatitude, longitude, area][point]

  int64_t size() const { return std::ssize(numbers) / 3; }
  double colatitude(int64_t point) const { return numbers[point]; }
  double longitude(int64_t point) const { return numbers[size() + point]; }
  double area(int64_t point) const { return numbers[2 * size() + point]; }

  std::span<const double> areas() const { return std::span(numbers).last(size()); }

  void set(int64_t point, double colatitude, double longitude, double area) {
    numbers[point] = colatitude;
    numbers[size() + point] = longitude;
    numbers[2 * size() + point] = area;
  }
};

// The factories fill in the members that their kind has.
struct GridData : Registered {
  GridData(GridKind kind, std::string_view name, std::vector<int64_t> of_field)
      : kind(kind),
        name(name),
        shape(std::move(of_field)),
        nlat(shape.size() == 2 ? shape.front() : 1),
        nlon(shape.back()) {}
  ~GridData() override { delete computed_; }

  // Computed on first use, so that a layer can refuse its other options before that.
  const Rings& rings() const;
  bool has_computed_rings() const { return computed_ != nullptr; }
  int64_t healpix_side() const { return nlon / 4; }
  void set_rings(Rings given) {
    south_first = given.is_south_first();
    computed_ = new Rings(std::move(given));
  }

  GridKind kind;
  std::string name;
  std::vector<int64_t> shape;
  int64_t nlat;
  int64_t nlon;

  std::function<Rings()> make_rings;
  std::vector<double> (*rough_rings)(int64_t) = nullptr;
  bool south_first = false;
  double first_longitude = 0;
  std::vector<int64_t> ring_lengths;  // HEALPix and reduced Gaussian
  HealpixOrder order = HealpixOrder::Ring;
  std::vector<double> longitudes;  // of a box: increasing, over less than a turn
  std::string digest;              // of the user's points; for a part, a serial number
  std::optional<Grid> whole;       // of a part
  std::vector<int32_t> members;    // a part's points, by their numbers in the whole

  Lazy<Points> points;
  Lazy<double> spacing;
  Lazy<bool> has_zero_area;

 private:
  mutable std::atomic<const Rings*> computed_{nullptr};
};

// The last two axes of a field as operators take it. A grid of one dimension is a single row.
struct GridSize {
  int64_t nlat = 0;
  int64_t nlon = 0;

  int64_t points() const { return nlat * nlon; }
};

inline GridSize size_of(const Grid& grid) {
  return {grid.shape().size() == 2 ? grid.shape().front() : 1, grid.shape().back()};
}

// Whether a layer between these grids lists each point's neighbours, in place of a footprint.
inline bool is_flat(const Grid& in, const Grid& out) { return !in.is_regular() || !out.is_regular(); }

// Whether it has rings that circle the globe in even steps.
inline bool has_whole_rings(const Grid& grid) { return data_of(grid).kind <= GridKind::ReducedGaussian; }

// The grid itself, unless it is a part.
inline Grid whole_of(const Grid& grid) { return data_of(grid).whole.value_or(grid); }

// ---- Regular grids and boxes ----

Grid named_grid(std::string_view name, int64_t nlat, int64_t nlon, double first_longitude, bool south_first);

// These take rings in either order, and do not rescale their weights.
void check_rings(const Rings& rings);
Grid latlon_grid(Rings rings, int64_t nlon, double first_longitude);
Grid box_grid(Rings rings, std::vector<double> longitudes);

// Whether from_latlon made it of whole rings that cover only a part of the sphere.
bool is_band(const Grid& grid);

// Quick estimates for a large named grid whose rings are not computed yet. Empty for any other.
std::vector<double> rough_colatitudes(const Grid& grid);

// How far each column's cell reaches to the west and to the east.
struct BoxColumn {
  double west;
  double east;
  bool meets_next;  // false where the box ends
};
std::vector<BoxColumn> box_columns(const std::vector<double>& longitudes);

// ---- Points ----

// Both refuse a grid of more than kMaxPoints.
void check_listable(const Grid& grid);
const Points& grid_points(const Grid& grid);

// Also true while the user's points are not at hand.
bool may_have_zero_areas(const Grid& grid);

// A spec names the user's points by their digest. Its grid knows its shape at once, and has its points once
// they were supplied, or while any equal grid is alive.
Grid grid_awaiting_points(const std::vector<int64_t>& shape, const std::string& digest);
void supply_points(const Grid& grid, std::span<const double> numbers);

// `members` increase.
Grid grid_part(const Grid& whole, std::vector<int32_t> members);

// A grid with whole rings, north first. Point n of a ring is number order[start + n] in a field.
struct RingLayout {
  struct Ring {
    double colatitude;
    double first_longitude;
    double area;  // of one point
    int64_t start;
    int64_t count;
  };

  std::vector<Ring> rings;
  std::vector<int32_t> order;  // empty if it would change nothing

  int64_t point(const Ring& ring, int64_t n) const {
    return order.empty() ? ring.start + n : order[ring.start + n];
  }
};

RingLayout ring_layout(const Grid& grid);

}  // namespace discosphere::detail
