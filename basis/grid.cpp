#include <discosphere/basis/grid.h>

#include <discosphere/basis/band_areas.h>
#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/limits.h>
#include <discosphere/basis/quadrature.h>
#include <discosphere/support/names.h>
#include <discosphere/support/registry.h>
#include <discosphere/support/warning.h>

#include <array>
#include <cmath>
#include <numbers>
#include <numeric>
#include <ostream>

namespace discosphere {
namespace {

using detail::GridData;
using detail::GridKind;
using detail::require;
using std::numbers::pi;

struct Rule {
  detail::Rings (*rings)(int64_t);
  int64_t fewest_rings;
  std::vector<double> (*rough)(int64_t) = nullptr;
};

constexpr std::array<detail::Named<Rule>, 5> kRules{{
    {"equiangular", {detail::clenshaw_curtis_rings, 2, detail::rough_clenshaw_curtis}},
    {"legendre-gauss", {detail::gauss_legendre_rings, 1, detail::rough_gauss_legendre}},
    {"lobatto", {detail::gauss_lobatto_rings, 2, detail::rough_gauss_lobatto}},
    {"equiangular-trapezoidal", {detail::trapezoidal_rings, 2}},
    {"equidistant", {detail::equidistant_rings, 2}},
}};

void check_size(int64_t nlat, int64_t fewest_rings, int64_t nlon) {
  require(nlat >= fewest_rings && nlat <= detail::kMaxRings, "nlat is ", nlat, "; this grid needs between ",
          fewest_rings, " and ", detail::kMaxRings, " rings");
  require(nlon >= 1 && nlon <= detail::kMaxLongitudes, "nlon is ", nlon, "; a grid needs between 1 and ",
          detail::kMaxLongitudes, " longitudes");
}

void check_weights(const std::vector<double>& weights) {
  for (size_t i = 0; i < weights.size(); ++i) {
    require(weights[i] > 0 && weights[i] < 1e300, "weights[", i, "] is ", weights[i],
            "; every ring needs a finite, positive area, or pass no weights to have them computed");
  }
}

void normalize_weights(std::vector<double>& weights) {
  check_weights(weights);
  // Weights that already sum to 2 keep their bits, so that a saved grid reads back as itself.
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (std::abs(sum - 2) < 1e-11) return;
  for (double& weight : weights) weight = weight / sum * 2;
}

std::shared_ptr<GridData> regular_data(std::string_view name, int64_t nlat, int64_t nlon,
                                       double first_longitude) {
  check_size(nlat, 1, nlon);
  require(std::abs(first_longitude) <= 4 * pi, "first_longitude is ", first_longitude,
          "; expected radians between -4 pi and 4 pi");
  auto data = std::make_shared<GridData>(GridKind::Regular, name, std::vector{nlat, nlon});
  data->first_longitude = first_longitude;
  data->count_bytes(2 * sizeof(double) * nlat);
  return data;
}

Grid grid_of_rings(std::string_view name, detail::Rings rings, int64_t nlon, double first_longitude) {
  const auto data = regular_data(name, std::ssize(rings.weights), nlon, first_longitude);
  data->set_rings(std::move(rings));
  return detail::grid_of(data);
}

}  // namespace

namespace detail {

const GridData& data_of(const Grid& grid) { return *grid.data_; }
Grid grid_of(std::shared_ptr<const GridData> data) { return Grid(std::move(data)); }

// If two threads race, both get the rings that arrived first.
const Rings& GridData::rings() const {
  if (computed_ == nullptr) {
    require(make_rings != nullptr, "a grid made of points has no rings; use its coords and areas");
    const auto* fresh = new Rings(make_rings());
    const Rings* none = nullptr;
    if (!computed_.compare_exchange_strong(none, fresh)) delete fresh;
  }
  return *computed_;
}

Grid named_grid(std::string_view name, int64_t nlat, int64_t nlon, double first_longitude, bool south_first) {
  if (name == "trapezoidal") name = "equiangular-trapezoidal";  // files keep the name that all releases read
  const Rule rule = value_named(kRules, "grid", name);
  check_size(nlat, rule.fewest_rings, nlon);
  const auto data = regular_data(name, nlat, nlon, first_longitude);
  data->south_first = south_first;
  data->make_rings = [=] {
    Rings rings = rule.rings(nlat);
    if (south_first) rings.reverse();
    return rings;
  };
  data->rough_rings = rule.rough;

  // Shared, since the rules cost nlat² operations.
  const auto matches = [&](const GridData& other) {
    return other.shape == data->shape && other.name == name && other.first_longitude == first_longitude &&
           other.south_first == south_first;
  };
  return grid_of(find_registered<GridData>(matches, data));
}

Grid latlon_grid(Rings rings, int64_t nlon, double first_longitude) {
  check_rings(rings);
  return grid_of_rings("latlon", std::move(rings), nlon, first_longitude);
}

void check_rings(const Rings& rings) {
  check_size(std::ssize(rings.colatitudes), 1, 1);
  require(rings.weights.size() == rings.colatitudes.size(), "there are ", rings.weights.size(),
          " weights for ", rings.colatitudes.size(), " colatitudes; give one per ring");
  std::vector<double> north_first = rings.colatitudes;
  if (rings.is_south_first()) std::ranges::reverse(north_first);
  check_colatitudes(north_first);
  check_weights(rings.weights);
}

std::vector<double> rough_colatitudes(const Grid& grid) {
  constexpr int64_t kQuickRings = 1024;  // computed in about 10 ms
  const GridData& data = data_of(grid);
  if (data.nlat <= kQuickRings || data.rough_rings == nullptr || data.has_computed_rings()) return {};
  return data.rough_rings(data.nlat);  // the rules are symmetric, so the order changes no count
}

}  // namespace detail

Grid Grid::equiangular(int64_t nlat, int64_t nlon) { return named("equiangular", nlat, nlon); }
Grid Grid::legendre_gauss(int64_t nlat, int64_t nlon) { return named("legendre-gauss", nlat, nlon); }
Grid Grid::lobatto(int64_t nlat, int64_t nlon) { return named("lobatto", nlat, nlon); }
Grid Grid::equidistant(int64_t nlat, int64_t nlon) { return named("equidistant", nlat, nlon); }
Grid Grid::equiangular_trapezoidal(int64_t nlat, int64_t nlon) {
  return named("equiangular-trapezoidal", nlat, nlon);
}

Grid Grid::named(std::string_view name, int64_t nlat, int64_t nlon) {
  return detail::named_grid(name, nlat, nlon, 0, /*south_first=*/false);
}

Grid Grid::from_rings(std::vector<double> colatitudes, std::vector<double> weights, int64_t nlon,
                      double first_longitude) {
  check_size(std::ssize(colatitudes), 1, nlon);
  detail::check_colatitudes(colatitudes);
  if (weights.empty()) {
    detail::BandAreas bands = detail::band_areas(colatitudes);
    detail::warn(bands.warning);
    weights = std::move(bands.areas);
  }
  require(weights.size() == colatitudes.size(), "there are ", weights.size(), " weights for ",
          colatitudes.size(), " colatitudes; give one per ring, or none");
  normalize_weights(weights);
  return grid_of_rings("custom", {std::move(colatitudes), std::move(weights)}, nlon, first_longitude);
}

const std::string& Grid::name() const { return data_->name; }
bool Grid::is_regular() const { return data_->kind == GridKind::Regular; }
const std::vector<int64_t>& Grid::shape() const { return data_->shape; }
int64_t Grid::npoints() const { return detail::size_of(*this).points(); }
int64_t Grid::nlat() const { return data_->nlat; }
int64_t Grid::nlon() const { return data_->nlon; }
const std::vector<double>& Grid::colatitudes() const { return data_->rings().colatitudes; }
const std::vector<double>& Grid::weights() const { return data_->rings().weights; }
double Grid::first_longitude() const { return data_->first_longitude; }

std::vector<int64_t> Grid::points_per_ring() const {
  return data_->ring_lengths.empty() ? std::vector(weights().size(), nlon()) : data_->ring_lengths;
}

bool Grid::operator==(const Grid& other) const {
  if (data_ == other.data_) return true;
  const auto plain = [](const GridData& data) {
    return std::tie(data.kind, data.shape, data.first_longitude, data.order, data.ring_lengths,
                    data.longitudes, data.digest);
  };
  const bool rings_decide = is_regular() || data_->kind == GridKind::Box;
  return plain(*data_) == plain(*other.data_) && (!rings_decide || data_->rings() == other.data_->rings());
}

std::ostream& operator<<(std::ostream& stream, const Grid& grid) {
  const GridData& data = detail::data_of(grid);
  stream << grid.name() << '(';
  if (data.kind == GridKind::Healpix)
    return stream << data.healpix_side() << ", " << name_of(data.order) << ')';
  if (data.name == "octahedral") return stream << data.nlat / 2 << ')';
  if (data.shape.size() == 1) return stream << grid.npoints() << ')';
  return stream << data.nlat << ", " << data.nlon << (data.south_first ? ", south first)" : ")");
}

}  // namespace discosphere
