#include <discosphere/basis/band_areas.h>

#include <discosphere/basis/grid_data.h>
#include <discosphere/support/require.h>

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

// Every named grid stays below this, as does any whose edge ring is within 2.9 spacings of its pole.
constexpr double kMostExcess = 2;

// An edge ring's area up to its pole, over that of a band as wide as its spacing. Angles count from that
// pole.
double excess(double edge, double neighbour) {
  const double half = (neighbour - edge) / 2;
  return area_between(0, edge + half) / area_between(std::max(edge - half, 0.0), edge + half);
}

std::string band_warning(const std::vector<double>& colatitudes) {
  const size_t count = colatitudes.size();
  if (count < 2) return "";
  const double most = std::max(excess(colatitudes[0], colatitudes[1]),
                               excess(pi - colatitudes[count - 1], pi - colatitudes[count - 2]));
  if (most <= kMostExcess) return "";
  return concat("there are no weights, and the rings run from colatitude ", colatitudes.front(), " to ",
                colatitudes.back(), ", so an edge ring gets all the area up to its pole: ", std::fixed,
                std::setprecision(1), most,
                " times its own. For a band, pass weights, such as sin(colatitudes) for evenly spaced rings");
}

}  // namespace

double area_between(double north, double south) {
  return 2 * std::sin((north + south) / 2) * std::sin((south - north) / 2);
}

void check_colatitudes(std::vector<double>& colatitudes) {
  for (size_t i = 0; i < colatitudes.size(); ++i) {
    double& theta = colatitudes[i];
    require(theta >= -kFloat32Slack && theta <= pi + kFloat32Slack, "colatitudes[", i, "] is ", theta,
            "; expected radians from 0 (north pole) to pi, that is (90 - latitude) * pi / 180");
    theta = std::clamp(theta, 0.0, pi);
    if (i == 0) continue;
    require(theta > colatitudes[i - 1], "colatitudes[", i, "] is ", theta, " after ", colatitudes[i - 1],
            "; they must increase strictly, so put the rings and the data north first");
  }
}

BandAreas band_areas(const std::vector<double>& colatitudes) {
  std::vector<double> areas;
  double north = 0;
  for (size_t i = 0; i < colatitudes.size(); ++i) {
    const double south = i + 1 < colatitudes.size() ? (colatitudes[i] + colatitudes[i + 1]) / 2 : pi;
    areas.push_back(area_between(north, south));
    north = south;
  }
  return {areas, band_warning(colatitudes)};
}

}  // namespace discosphere::detail
