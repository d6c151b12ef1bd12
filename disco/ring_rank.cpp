#include <discosphere/disco/ring_rank.h>

#include <discosphere/support/interrupt.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace discosphere::detail {
namespace {

using Column = std::vector<double>;

// Longer rings are mostly of full rank, or spectral.
constexpr int64_t kMostTaps = 64;
// Relative to the ring's largest function; below this is rounding.
constexpr double kRankTolerance = 1e-13;
constexpr double kLeastSaving = 0.1;

double dot(const Column& first, const Column& second) {
  return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
}

double length(const Column& column) { return std::sqrt(dot(column, column)); }

std::vector<Column> functions_on(const Stencil& stencil, const Footprint& footprint, int64_t ring) {
  std::vector<Column> functions(stencil.basis_size);
  for (const Arc& arc : footprint.arcs(ring)) {
    for (int64_t n = 0; n < arc.length; ++n) {
      const double* value = &stencil.values[(arc.tap + n * footprint.tap_step()) * stencil.basis_size];
      for (Column& function : functions) function.push_back(*value++);
    }
  }
  return functions;
}

// Modified Gram-Schmidt, on the largest remainder first. Stops at `most_rank`, and leaves the ring as it is.
ReducedRing reduce(std::vector<Column> rest, int64_t most_rank) {
  const auto size = std::ssize(rest);
  const auto largest = [&] { return *std::ranges::max_element(rest, {}, length); };
  const double noise = kRankTolerance * length(largest());
  if (!std::isfinite(noise)) return {size, {}, {}};
  std::vector<Column> directions;
  ReducedRing ring;
  // A ring with no taps, or only zeros, keeps one function of zeros.
  for (Column next = largest(); directions.empty() || length(next) > noise; next = largest()) {
    if (std::ssize(directions) == most_rank) return {size, {}, {}};
    const double norm = length(next);
    for (double& value : next) value = norm > 0 ? value / norm : 0;
    for (Column& function : rest) {
      const double share = ring.shares.emplace_back(dot(next, function));
      for (size_t tap = 0; tap < next.size(); ++tap) function[tap] -= share * next[tap];
    }
    directions.push_back(next);
  }
  ring.rank = std::ssize(directions);
  for (size_t tap = 0; tap < rest[0].size(); ++tap) {
    for (const Column& direction : directions) ring.values.push_back(direction[tap]);
  }
  return ring;
}

// Function j is 1 at tap j, and 0 at the others.
ReducedRing reduce_to_taps(const std::vector<Column>& functions, int64_t most_rank) {
  const auto taps = std::ssize(functions[0]);
  if (taps == 0 || taps > most_rank) return {std::ssize(functions), {}, {}};
  ReducedRing ring{taps, std::vector<double>(taps * taps), {}};
  for (int64_t tap = 0; tap < taps; ++tap) {
    ring.values[tap * taps + tap] = 1;
    for (const Column& function : functions) ring.shares.push_back(function[tap]);
  }
  return ring;
}

}  // namespace

std::vector<ReducedRing> reduce_rings(const Stencil& stencil, bool adjoint, bool keep_signs) {
  const Footprint& footprint = stencil.footprint(adjoint);
  const auto [nlat, nlon] = footprint.target();
  const auto most_rank =
      static_cast<int64_t>((1 - kLeastSaving) * static_cast<double>(stencil.basis_size * nlon) /
                           static_cast<double>(nlon + combining_points(stencil.basis_size)));
  std::vector<ReducedRing> rings(nlat, {stencil.basis_size, {}, {}});
  for (int64_t ring = 0; ring < nlat; ++ring) {
    if (footprint.ring_taps(ring) > kMostTaps) continue;
    check_interrupt();
    const std::vector<Column> functions = functions_on(stencil, footprint, ring);
    rings[ring] = keep_signs ? reduce_to_taps(functions, most_rank) : reduce(functions, most_rank);
  }
  return rings;
}

}  // namespace discosphere::detail
