// The formulas count each kernel's vector operations. The factors are how much slower than peak each kind
// runs, measured with AVX-512; only their ratios matter.
#include <discosphere/disco/cost_model.h>

#include <discosphere/disco/symmetry.h>

#include <algorithm>

namespace discosphere::detail {
namespace {

constexpr double kProduct = 1.2;        // a multiply-add in a matrix product
constexpr double kTap = 1.25;           // one in the tiled stencil
constexpr double kUnalignedLoad = 3.5;  // the folded kernel's loads straddle cache lines
constexpr double kModeProduct = 2.2;    // filter times ring, both loaded
constexpr double kFromMemory = 14;      // a vector that is in no cache
constexpr double kCopy = 5;             // a vector from cache to cache
constexpr double kTranspose = 12;       // per vector
constexpr double kCall = 120;           // setting up one register tile
constexpr double kBand = 1e5;           // packing weights and waking threads

constexpr int64_t kRowsInL1 = 56;  // eight vectors of each

double real(int64_t count) { return static_cast<double>(count); }
double vectors(int64_t count, int64_t multiple = 1) { return real(round_up(ceil_div(count, 16), multiple)); }

// The vectors that one channel of one alias takes.
double mode_vectors(int64_t mixed_nlon) { return 2 * vectors(mixed_nlon / 2 + 1, 2); }

double transform_cost(int64_t nlon, int64_t channels, double spectrum_vectors) {
  int64_t rest = nlon % 2 == 0 ? nlon / 2 : nlon;
  const double complex_numbers = real(rest);
  double per_number = 16;
  for (; rest % 4 == 0; rest /= 4) per_number += 14;
  for (int64_t radix = 2; rest > 1; ++radix) {
    for (; rest % radix == 0; rest /= radix) per_number += radix > 5 ? 8 * real(radix) : 14;
  }
  return vectors(channels) *
             (complex_numbers * per_number + real(nlon) * kFromMemory + 16 * spectrum_vectors * kTranspose) +
         real(channels) * spectrum_vectors * 2 * kFromMemory;
}

}  // namespace

CostModel::CostModel(const Stencil& stencil, const Mixing& forward_mixing, bool adjoint, bool keep_signs)
    : stencil_(stencil),
      footprint_(adjoint ? stencil.adjoint : stencil.forward),
      reduced_(reduced_rings(stencil, adjoint, keep_signs)),
      adjoint_(adjoint),
      mixing_(adjoint ? Mixing{forward_mixing.groups, forward_mixing.targets, forward_mixing.sources}
                      : forward_mixing),
      products_(adjoint ? 2 : 1),
      source_rings_per_ring_(real(footprint_.source().nlat) / real(footprint_.target().nlat)) {}

double CostModel::direct(DirectKernel kernel, int64_t ring) const {
  const double traffic =
      source_rings_per_ring_ * real(footprint_.source().nlon) * vectors(mixing_.groups * mixing_.sources) +
      products_ * real(footprint_.target().nlon) * vectors(mixing_.groups * mixing_.targets);
  return traffic * kFromMemory + (kernel == DirectKernel::Tiled ? tiled(ring) : folded(ring));
}

double CostModel::tiled(int64_t ring) const {
  const ReducedRing& functions = reduced_[ring];
  const double size = real(functions.rank);
  const double taps = real(footprint_.ring_taps(ring));
  const double points = real(footprint_.target().nlon);
  const double periods = points / real(footprint_.phases());
  const double window = real(std::ssize(footprint_.arcs(ring)) * footprint_.source().nlon) +
                        taps * std::max(periods / 96, 1.0) / real(footprint_.phases());
  const double gather = vectors(mixing_.sources) *
                        (periods * taps * std::max(size, 2.0) * kTap + (window + points * size) * kCopy);
  const double mix =
      products_ * (points + (functions.reduced() ? real(combining_points(stencil_.basis_size)) : 0)) *
      (real(mixing_.sources) * size * std::max(vectors(mixing_.targets), 1.5) * kProduct + kCall / 6);
  return real(mixing_.groups) * (gather + mix) + taps * size * 2;
}

double CostModel::folded(int64_t ring) const {
  const double size = real(stencil_.basis_size);
  const double taps = real(footprint_.ring_taps(ring));
  const int64_t period = footprint_.target().nlon / footprint_.phases();
  const double pairs = real(mixing_.groups * mixing_.sources * mixing_.targets);
  const bool fits_l1 = mixing_.sources * std::ssize(footprint_.arcs(ring)) * footprint_.shift() <= kRowsInL1;
  const double per_load =
      std::max(kUnalignedLoad * (fits_l1 ? 1 : 2), real(std::min<int64_t>(mixing_.targets, 3)) * 1.4);
  const double channel_loops =
      real(mixing_.groups * mixing_.sources * ceil_div(mixing_.targets, 3)) * per_load;
  // Starting a loop over a phase's taps costs about one more, and the gradient takes them eight at a time.
  const int64_t phases = footprint_.phases();
  const double padded_taps = real(phases * round_up(ceil_div(footprint_.ring_taps(ring), phases), 8));
  const double apply =
      channel_loops * (taps + real(phases)) * vectors(period, 8) + pairs * taps * size / 16 * kProduct;
  const double correlate = channel_loops * padded_taps * vectors(period) + pairs * taps * 12;
  const double transposes =
      16 * vectors(period) * kTranspose *
      (source_rings_per_ring_ * real(footprint_.shift()) * vectors(mixing_.groups * mixing_.sources) +
       products_ * real(footprint_.phases()) * vectors(mixing_.groups * mixing_.targets));
  return apply + (adjoint_ ? correlate : 0) + transposes + products_ * taps * (size * 4 + 60);
}

double CostModel::mixing_per_mixed_ring(Side mixing_side) const {
  const int64_t mixed_channels = gathers(mixing_side) ? mixing_.targets : mixing_.sources;
  const int64_t rows = (gathers(mixing_side) ? mixing_.sources : mixing_.targets) * stencil_.basis_size;
  const double modes =
      mode_vectors(gathers(mixing_side) ? footprint_.target().nlon : footprint_.source().nlon);
  const double mix =
      real(gathers(mixing_side) ? round_up(mixed_channels, 6) * rows : round_up(rows, 6) * mixed_channels) *
          kProduct +
      kCall;
  const double gradient = 16 * (real(round_up(rows, 6)) * std::max(vectors(mixed_channels), 1.5) * kProduct +
                                vectors(mixed_channels) * kTranspose);
  return real(mixing_.groups) * modes * (mix + (adjoint_ ? gradient : 0) + real(rows) * products_ * kCopy);
}

double CostModel::per_source_ring(Side mixing_side) const {
  const int64_t nlon = footprint_.source().nlon;
  const double spectrum = gathers(mixing_side)
                              ? real(footprint_.shift()) * mode_vectors(footprint_.target().nlon)
                              : mode_vectors(nlon);
  return transform_cost(nlon, mixing_.groups * mixing_.sources, spectrum) +
         (gathers(mixing_side) ? 0 : mixing_per_mixed_ring(mixing_side));
}

double CostModel::spectral(Side mixing_side, int64_t ring) const {
  const int64_t nlon = footprint_.target().nlon;
  const double aliased = gathers(mixing_side)
                             ? real(footprint_.shift()) * mode_vectors(nlon)
                             : real(footprint_.phases()) * mode_vectors(footprint_.source().nlon);
  const double filters =
      real(std::ssize(footprint_.arcs(ring)) * std::ssize(symmetry_of(stencil_).components)) * aliased;
  const double channel_loops =
      real(mixing_.groups) *
      (gathers(mixing_side) ? real(mixing_.sources) : products_ * real(mixing_.targets));
  return filters * (channel_loops * kModeProduct + kFromMemory / 2) +
         source_rings_per_ring_ * per_source_ring(mixing_side) +
         products_ * transform_cost(nlon, mixing_.groups * mixing_.targets,
                                    gathers(mixing_side) ? mode_vectors(nlon) : aliased) +
         (gathers(mixing_side) ? mixing_per_mixed_ring(mixing_side) : 0);
}

double CostModel::band_edge(Side mixing_side, int64_t ring) const {
  const double weights = real(mixing_.groups * mixing_.sources * mixing_.targets * stencil_.basis_size);
  return kBand + products_ * weights * 2 +
         real(std::ssize(footprint_.arcs(ring))) / 2 * per_source_ring(mixing_side);
}

}  // namespace discosphere::detail
