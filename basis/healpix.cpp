#include <discosphere/basis/healpix.h>

#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/limits.h>
#include <discosphere/support/integer.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/names.h>

#include <bit>
#include <cmath>
#include <numbers>

namespace discosphere {
namespace detail {
namespace {

constexpr std::array<Named<HealpixOrder>, 3> kOrders{
    {{"ring", HealpixOrder::Ring}, {"nested", HealpixOrder::Nested}, {"xy", HealpixOrder::Xy}}};

// x counts north-east and y north-west from the face's southern corner.
struct FacePoint {
  int64_t face;
  int64_t x;
  int64_t y;
};

// Moves bit b to place 2b.
int64_t spread_bits(int64_t value) {
  value = (value | value << 8) & 0x00ff00ff;
  value = (value | value << 4) & 0x0f0f0f0f;
  value = (value | value << 2) & 0x33333333;
  return (value | value << 1) & 0x55555555;
}

int64_t number_of(FacePoint point, int64_t n, HealpixOrder order) {
  const auto [face, x, y] = point;
  if (order == HealpixOrder::Nested) return face * n * n + spread_bits(x) + 2 * spread_bits(y);
  if (order == HealpixOrder::Xy) return face * n * n + n * (n - 1 - x) + (n - 1 - y);

  const int64_t ring = (face / 4 + 2) * n - x - y - 1;  // from 1
  const int64_t quarter = std::min({ring, 4 * n - ring, n});
  const int64_t half_steps = (2 * (face % 4) + (face / 4 == 1 ? 0 : 1)) * quarter + x - y;
  const int64_t start = ring < n       ? 2 * ring * (ring - 1)
                        : ring > 3 * n ? 12 * n * n - 2 * quarter * (quarter + 1)
                                       : 2 * n * (n - 1) + 4 * n * (ring - n);
  return start + wrap(half_steps, 8 * quarter) / 2;
}

// For side n: result[number in `order`] = value(point)
template <class Value>
std::vector<int32_t> listed(int64_t n, HealpixOrder order, const Value& value) {
  std::vector<int32_t> result(12 * n * n);
  for (int64_t row = 0; row < 12 * n; ++row) {
    check_interrupt();
    for (int64_t y = 0; y < n; ++y) {
      const FacePoint point{row / n, row % n, y};
      result[number_of(point, n, order)] = static_cast<int32_t>(value(point));
    }
  }
  return result;
}

// Rings count from 1 at the north pole.
double northern_colatitude(int64_t n, int64_t ring) {
  const double share = static_cast<double>(ring) / static_cast<double>(n);
  return ring < n ? 2 * std::asin(share / std::sqrt(6.0)) : std::acos((4 - 2 * share) / 3);
}

}  // namespace

bool is_shifted_healpix_ring(int64_t nside, int64_t ring) {
  const int64_t from_pole = std::min(ring + 1, 4 * nside - ring - 1);
  return from_pole < nside || (from_pole - nside) % 2 == 0;
}

std::vector<int32_t> healpix_numbers(int64_t nside, HealpixOrder order) {
  return listed(nside, HealpixOrder::Ring, [&](FacePoint point) { return number_of(point, nside, order); });
}

std::vector<int32_t> healpix_parents(int64_t nside, HealpixOrder order, int64_t factor) {
  return listed(nside, order, [&](FacePoint point) {
    return number_of({point.face, point.x / factor, point.y / factor}, nside / factor, order);
  });
}

}  // namespace detail

HealpixOrder healpix_order_named(std::string_view name) {
  return detail::value_named(detail::kOrders, "order", name);
}
std::string_view name_of(HealpixOrder order) { return detail::name_of(detail::kOrders, order); }

Grid Grid::healpix(int64_t nside, HealpixOrder order) {
  using namespace detail;
  discosphere::name_of(order);  // refuses a value that is none of the three
  require(nside >= 1 && nside <= kMaxHealpixSide, "nside is ", nside, "; expected from 1 to ",
          kMaxHealpixSide);
  require(order != HealpixOrder::Nested || std::has_single_bit(static_cast<uint64_t>(nside)), "nside is ",
          nside, R"(; the "nested" order needs a power of two, and "ring" and "xy" take any)");

  const int64_t points = 12 * nside * nside;
  const auto data = std::make_shared<GridData>(GridKind::Healpix, "healpix", std::vector{points});
  data->nlat = 4 * nside - 1;
  data->nlon = 4 * nside;
  data->order = order;
  Rings rings;
  for (int64_t ring = 1; ring < 4 * nside; ++ring) {
    const int64_t from_pole = std::min(ring, 4 * nside - ring);
    const double colatitude = northern_colatitude(nside, from_pole);
    const int64_t count = data->ring_lengths.emplace_back(4 * std::min(from_pole, nside));
    rings.colatitudes.push_back(ring == from_pole ? colatitude : std::numbers::pi - colatitude);
    rings.weights.push_back(static_cast<double>(2 * count) / static_cast<double>(points));
  }
  data->set_rings(std::move(rings));
  return Grid(find_registered<GridData>(
      [&](const GridData& other) {
        return other.name == data->name && other.shape == data->shape && other.order == order;
      },
      data));
}

}  // namespace discosphere
