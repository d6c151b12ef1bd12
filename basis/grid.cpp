#include <discosphere/basis/grid.h>

#include <discosphere/basis/band_areas.h>
#include <discosphere/basis/limits.h>
#include <discosphere/basis/quadrature.h>
#include <discosphere/support/names.h>
#include <discosphere/support/registry.h>
#include <discosphere/support/warning.h>

#include <array>
#include <atomic>
#include <cmath>
#include <numbers>
#include <numeric>
#include <ostream>

namespace discosphere {
namespace {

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

void normalize_weights(std::vector<double>& weights) {
  for (size_t i = 0; i < weights.size(); ++i) {
    require(weights[i] > 0 && weights[i] < 1e300, "weights[", i, "] is ", weights[i],
            "; every ring needs a finite, positive area, or pass no weights to have them computed");
  }
  // Weights that already sum to 2 keep their bits, so that a saved grid reads back as itself.
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (std::abs(sum - 2) < 1e-11) return;
  for (double& weight : weights) weight = weight / sum * 2;
}

}  // namespace

// A named grid's rings are computed on first use, so that a layer can refuse its other options before that.
struct Grid::Data : detail::Registered {
  Data(std::string_view name, Rule rule, int64_t nlat, int64_t nlon)
      : name(name), rule(rule), nlat(nlat), nlon(nlon) {
    count_bytes(2 * sizeof(double) * nlat);
  }
  Data(detail::Rings rings, int64_t nlon, double first_longitude)
      : nlat(std::ssize(rings.weights)),
        nlon(nlon),
        first_longitude(first_longitude),
        computed(new detail::Rings(std::move(rings))) {}
  ~Data() override { delete computed; }

  // If two threads race, both get the rings that arrived first.
  const detail::Rings& rings() const {
    if (computed == nullptr) {
      const auto* fresh = new detail::Rings(rule.rings(nlat));
      const detail::Rings* none = nullptr;
      if (!computed.compare_exchange_strong(none, fresh)) delete fresh;
    }
    return *computed;
  }

  std::string name = "custom";
  Rule rule{};
  int64_t nlat;
  int64_t nlon;
  double first_longitude = 0;
  mutable std::atomic<const detail::Rings*> computed{nullptr};
};

Grid::Grid(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

Grid Grid::equiangular(int64_t nlat, int64_t nlon) { return named("equiangular", nlat, nlon); }
Grid Grid::legendre_gauss(int64_t nlat, int64_t nlon) { return named("legendre-gauss", nlat, nlon); }
Grid Grid::lobatto(int64_t nlat, int64_t nlon) { return named("lobatto", nlat, nlon); }
Grid Grid::equidistant(int64_t nlat, int64_t nlon) { return named("equidistant", nlat, nlon); }
Grid Grid::equiangular_trapezoidal(int64_t nlat, int64_t nlon) {
  return named("equiangular-trapezoidal", nlat, nlon);
}

Grid Grid::named(std::string_view name, int64_t nlat, int64_t nlon) {
  if (name == "trapezoidal") name = "equiangular-trapezoidal";  // files keep the name that all releases read
  const Rule rule = detail::value_named(kRules, "grid", name);
  check_size(nlat, rule.fewest_rings, nlon);
  // Shared, since the rules cost nlat² operations.
  const auto matches = [&](const Data& data) {
    return data.nlat == nlat && data.nlon == nlon && data.name == name;
  };
  return Grid(detail::find_or_build<Data>(matches, name, rule, nlat, nlon));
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
  require(std::abs(first_longitude) <= 4 * pi, "first_longitude is ", first_longitude,
          "; expected radians between -4 pi and 4 pi");
  return Grid(std::make_shared<const Data>(detail::Rings{std::move(colatitudes), std::move(weights)}, nlon,
                                           first_longitude));
}

const std::string& Grid::name() const { return data_->name; }
int64_t Grid::nlat() const { return data_->nlat; }
int64_t Grid::nlon() const { return data_->nlon; }
const std::vector<double>& Grid::colatitudes() const { return data_->rings().colatitudes; }
const std::vector<double>& Grid::weights() const { return data_->rings().weights; }
double Grid::first_longitude() const { return data_->first_longitude; }

bool Grid::operator==(const Grid& other) const {
  if (data_ == other.data_) return true;
  return nlat() == other.nlat() && nlon() == other.nlon() && first_longitude() == other.first_longitude() &&
         data_->rings() == other.data_->rings();
}

std::vector<double> detail::rough_colatitudes(const Grid& grid) {
  constexpr int64_t kQuickRings = 1024;  // computed in about 10 ms
  const Grid::Data& data = *grid.data_;
  if (data.nlat <= kQuickRings || data.rule.rough == nullptr || data.computed != nullptr) return {};
  return data.rule.rough(data.nlat);
}

std::ostream& operator<<(std::ostream& stream, const Grid& grid) {
  return stream << grid.name() << '(' << grid.nlat() << ", " << grid.nlon() << ')';
}

}  // namespace discosphere
