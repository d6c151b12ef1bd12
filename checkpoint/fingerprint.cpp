#include <discosphere/checkpoint/fingerprint.h>

#include <discosphere/attention/neighborhood.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/support/interrupt.h>

#include <cmath>

namespace discosphere::detail {
namespace {

// Relative to the table's norm. Rounding reaches 1e-8 where a normalisation divides by its guard, and
// float32 results cannot show much less than this.
constexpr double kFingerprintTolerance = 1e-7;

// One step of SplitMix64.
uint64_t mixed(uint64_t state, int64_t index) {
  state += (static_cast<uint64_t>(index) + 1) * 0x9e3779b97f4a7c15;
  state = (state ^ (state >> 30)) * 0xbf58476d1ce4e5b9;
  state = (state ^ (state >> 27)) * 0x94d049bb133111eb;
  return state ^ (state >> 31);
}

// Factors are ±(1 to 2), so that no value goes unseen.
void add(Fingerprint& sums, uint64_t key, double value) {
  sums[0] += value * value;
  for (size_t i = 1; i < sums.size(); ++i, key >>= 16) {
    sums[i] += value * ((key & 0x8000) != 0 ? -1 : 1) * (1 + static_cast<double>(key & 0x7fff) / 0x8000);
  }
}

// Calls visit(key, arc, tap).
template <class Visit>
void for_each_tap(const Footprint& footprint, const Visit& visit) {
  for (int64_t ring = 0; ring < footprint.target().nlat; ++ring) {
    for (const Arc& arc : footprint.arcs(ring)) {
      const uint64_t key = mixed(mixed(0, ring), arc.source_ring);
      for (int64_t n = 0; n < arc.length; ++n) {
        check_interrupt(arc.tap + n);
        visit(mixed(key, wrap(arc.first + n, footprint.circle())), arc, arc.tap + n);
      }
    }
  }
}

}  // namespace

Fingerprint fingerprint_of(const Stencil& stencil) {
  return stencil.attachments->get<Fingerprint>("fingerprint", [&] {
    auto sums = std::make_shared<Fingerprint>();
    for_each_tap(stencil.forward, [&](uint64_t key, const Arc&, int64_t tap) {
      for (int64_t k = 0; k < stencil.basis_size; ++k)
        add(*sums, mixed(key, k), stencil.values[tap * stencil.basis_size + k]);
    });
    return sums;
  });
}

// Scores take the weights' logarithms, so the lightest rings count as much as any.
Fingerprint fingerprint_of(const Neighborhood& neighborhood) {
  std::vector<double> logs;
  for (const double weight : neighborhood.in_grid.weights()) logs.push_back(std::log(weight / 4));
  Fingerprint sums{};
  if (neighborhood.footprint) {
    for_each_tap(*neighborhood.footprint,
                 [&](uint64_t key, const Arc& arc, int64_t) { add(sums, key, logs[arc.source_ring]); });
  } else {
    for (int64_t ring = 0; ring < std::ssize(logs); ++ring) add(sums, mixed(0, ring), logs[ring]);
  }
  return sums;
}

Fingerprint fingerprint_of(const Interpolation& interpolation) {
  const SeparableMap& map = interpolation.forward;
  Fingerprint sums{};
  int64_t number = 0;
  for (const AxisMap* axis : {&map.lat, &map.lon, &map.ring_sums}) {
    for (int64_t target = 0; target < axis->targets(); ++target) {
      for (const auto [source, weight] : axis->terms(target))
        add(sums, mixed(mixed(mixed(0, number), target), source), weight);
    }
    ++number;
  }
  return sums;
}

bool same_table(const Fingerprint& first, const Fingerprint& second) {
  const double slack = kFingerprintTolerance * std::sqrt(std::min(first[0], second[0]));
  bool same = std::abs(std::sqrt(first[0]) - std::sqrt(second[0])) <= slack;
  for (size_t i = 1; i < first.size(); ++i) same = same && std::abs(first[i] - second[i]) <= slack;
  return same;
}

}  // namespace discosphere::detail
