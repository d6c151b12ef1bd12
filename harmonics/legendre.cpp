#include <discosphere/harmonics/legendre.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

// From both poles inwards. Two rings count as images if they are so to rounding.
std::vector<RingPair> pair_up(const std::vector<double>& colatitudes) {
  constexpr double kRounding = 2e-15;
  std::vector<RingPair> pairs;
  for (int64_t north = 0, south = std::ssize(colatitudes) - 1; north <= south;) {
    const double excess = colatitudes[north] + colatitudes[south] - pi;
    if (north < south && std::abs(excess) <= kRounding) {
      pairs.push_back({north++, south--});
    } else {
      pairs.push_back({excess < 0 ? north++ : south--, -1});
    }
  }
  return pairs;
}

}  // namespace

// P_00 = 1 / √(4π), and P_mm = √((2m + 1) / 2m) · sin θ · P_(m−1)(m−1).
LegendreFunctions::LegendreFunctions(Key of_key) : key(std::move(of_key)), pairs(pair_up(key.colatitudes)) {
  for (const RingPair& pair : pairs) {
    const double theta = key.colatitudes[pair.ring];
    cosines.push_back(std::cos(theta));
    sines.push_back(std::sin(std::min(theta, pi - theta)));
  }
  const int64_t count = std::ssize(pairs);
  starts.assign(key.orders * count, kLegendreScale * std::sqrt((key.vector ? 1.5 : 1) / (4 * pi)));
  for (int64_t order = key.vector ? 2 : 1; order < key.orders; ++order) {
    const double growth = std::sqrt(1 + 0.5 / static_cast<double>(order));
    for (int64_t pair = 0; pair < count; ++pair)
      starts[order * count + pair] = growth * sines[pair] * starts[(order - 1) * count + pair];
  }
  count_bytes((starts.size() + 6 * pairs.size()) * sizeof(double));
}

// A Gegenbauer polynomial is largest at the poles. So |P_lm| ≤ b_m · sin^m θ, where b_0 = √((2l + 1) / 4π)
// and b_m = b_(m−1) · √((l + m)(l − m + 1)) / 2m grow with l. The vector functions are at most 2l / sin θ
// times that.
std::vector<int64_t> LegendreFunctions::first_pairs(Element element) const {
  const double negligible = (element == Element::Float64 ? std::numeric_limits<double>::epsilon()
                                                         : std::numeric_limits<float>::epsilon()) /
                            16;
  const auto l = static_cast<double>(key.degrees);
  double log_bound = std::log(2 * l * std::sqrt((2 * l + 1) / (4 * pi)));
  std::vector<int64_t> first(key.orders);
  for (int64_t order = 1; order < key.orders; ++order) {
    const auto m = static_cast<double>(order);
    log_bound += std::log(std::sqrt((l + m) * (l - m + 1)) / (2 * m));
    const double least_sine = order == 1 ? 0 : std::exp((std::log(negligible) - log_bound) / (m - 1));
    first[order] = std::lower_bound(sines.begin(), sines.end() - 1, least_sine) - sines.begin();
  }
  // So that each ring has the orders below some limit.
  for (int64_t order = key.orders - 1; order > 0; --order)
    first[order - 1] = std::min(first[order - 1], first[order]);
  return first;
}

}  // namespace discosphere::detail
