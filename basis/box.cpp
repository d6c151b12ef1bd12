// Boxes: rings whose shared longitudes do not circle the globe evenly, as a regional model's.
#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/limits.h>
#include <discosphere/support/require.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail {

namespace {
using std::numbers::pi;
}

std::vector<BoxColumn> box_columns(const std::vector<double>& longitudes) {
  const size_t count = longitudes.size();
  if (count == 0) return {};
  std::vector<double> gaps(count);  // to the next column, round the globe
  for (size_t i = 0; i < count; ++i)
    gaps[i] = (i + 1 < count ? longitudes[i + 1] : longitudes.front() + 2 * pi) - longitudes[i];

  std::vector<BoxColumn> columns;
  for (size_t i = 0; i < count; ++i)
    columns.push_back({gaps[(i + count - 1) % count] / 2, gaps[i] / 2, true});

  // A box ends at a sudden wide gap, which lies in the middle if a file was sorted across its own seam.
  constexpr double kSuddenGap = 1.5;  // times the wider of the gaps beside it
  for (size_t i = 0; i < count; ++i) {
    const double before = gaps[(i + count - 1) % count];
    const double after = gaps[(i + 1) % count];
    if (gaps[i] <= kSuddenGap * std::max(before, after)) continue;
    columns[i].east = before / 2;
    columns[i].meets_next = false;
    columns[(i + 1) % count].west = after / 2;
  }
  return columns;
}

Grid box_grid(Rings rings, std::vector<double> longitudes) {
  check_rings(rings);
  const int64_t nlat = std::ssize(rings.weights);
  const int64_t nlon = std::ssize(longitudes);
  require(nlon >= 2 && std::ranges::adjacent_find(longitudes, std::greater_equal()) == longitudes.end() &&
              std::abs(longitudes.front()) <= 4 * pi && longitudes.back() - longitudes.front() < 2 * pi,
          "the longitudes of a box must increase, over less than a turn; make it with from_latlon");
  require(nlat * nlon <= kMaxPoints, "the box has ", nlat, " x ", nlon, " points; a flat grid takes at most ",
          kMaxPoints);
  const auto data = std::make_shared<GridData>(GridKind::Box, "box", std::vector{nlat, nlon});
  data->first_longitude = longitudes.front();
  data->longitudes = std::move(longitudes);
  data->set_rings(std::move(rings));
  return grid_of(data);
}

}  // namespace discosphere::detail
