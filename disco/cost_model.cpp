// The formulas count each kernel's vector operations. The factors are how much slower than peak each kind
// runs, measured with AVX-512; only their ratios matter.
#include <discosphere/disco/cost_model.h>

#include <algorithm>

namespace discosphere::detail {
namespace {

// The time of one vector's operation.
constexpr double kProduct = 1.2;        // a multiply-add in a matrix product
constexpr double kTap = 1.25;           // one in the tiled stencil
constexpr double kFoldedProduct = 1.4;  // one in the folded kernel
constexpr double kUnalignedLoad = 3.5;  // the folded kernel's loads straddle cache lines
constexpr double kBeyondL1 = 2;         // and take this many times longer from L2
constexpr double kModeProduct = 2.2;    // filter times ring, both loaded
constexpr double kFromMemory = 14;      // a vector that is in no cache
constexpr double kInOrder = 7;          // one of those that are read in order, as the filters' spectra are
constexpr double kCopy = 5;             // a vector from cache to cache
constexpr double kTranspose = 12;
constexpr double kCall = 120;  // setting up one register tile
constexpr double kBand = 1e5;  // waking threads

// The time of scalar work.
constexpr double kPackNumber = 2;  // moving a table value or a weight to where a kernel reads it
constexpr double kFoldValue = 4;   // reading a table value to fold it
constexpr double kFindTap = 60;    // placing one tap among the folded kernel's rows
constexpr double kSumLanes = 12;   // adding up a vector, for one tap's gradient

// The time of an FFT, per complex number.
constexpr double kFftEnds = 16;       // going from and to real numbers
constexpr double kFftStage = 14;      // with a radix that has a butterfly of its own
constexpr double kFftOtherStage = 8;  // times any other radix
constexpr int64_t kLargestButterfly = 5;

// The kernels' shapes.
constexpr int64_t kLanes = 16;
constexpr int64_t kTileRows = 6;           // of a matrix product's register tile
constexpr double kNarrowestProduct = 1.5;  // in vectors: a narrower one waits for its loads
constexpr double kFewestFunctions = 2;     // so does a tiled stencil with fewer
constexpr double kTilePoints = 96;         // that the tiled kernel gathers at once
constexpr int64_t kBlockVectors = 2;       // of the spectral kernel's blocks of modes
constexpr int64_t kFoldedTargets = 3;      // channels that share a load in the folded kernel
constexpr int64_t kFoldedVectors = 8;      // along a ring at once
constexpr int64_t kCorrelatedTaps = 8;     // at once, for its gradient
constexpr int64_t kRowsInL1 = 56;          // of kFoldedVectors each
constexpr int64_t kWeightsInL2 = 1 << 18;  // numbers

double real(int64_t count) { return static_cast<double>(count); }
double vectors(int64_t count, int64_t multiple = 1) {
  return real(round_up(ceil_div(count, kLanes), multiple));
}

// The vectors that one channel of one alias takes: a real and an imaginary part for half the modes.
double mode_vectors(int64_t mixed_nlon) { return 2 * vectors(mixed_nlon / 2 + 1, kBlockVectors); }

double transform_cost(int64_t nlon, int64_t channels, double spectrum_vectors) {
  int64_t rest = nlon % 2 == 0 ? nlon / 2 : nlon;
  const double complex_numbers = real(rest);
  double per_number = kFftEnds;
  for (; rest % 4 == 0; rest /= 4) per_number += kFftStage;
  for (int64_t radix = 2; rest > 1; ++radix) {
    for (; rest % radix == 0; rest /= radix)
      per_number += radix > kLargestButterfly ? kFftOtherStage * real(radix) : kFftStage;
  }
  const double write_and_read = 2 * kFromMemory;
  return vectors(channels) * (complex_numbers * per_number + real(nlon) * kFromMemory +
                              kLanes * spectrum_vectors * kTranspose) +
         real(channels) * spectrum_vectors * write_and_read;
}

}  // namespace

CostModel::CostModel(const ConvPlan& plan, const Mixing& forward_mixing, bool adjoint, bool keep_signs)
    : plan_(plan),
      stencil_(plan.stencil()),
      footprint_(adjoint ? stencil_.adjoint : stencil_.forward),
      reduced_(plan.reduced_rings(adjoint, keep_signs)),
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
                        taps * std::max(periods / kTilePoints, 1.0) / real(footprint_.phases());
  const double gather = vectors(mixing_.sources) * (periods * taps * std::max(size, kFewestFunctions) * kTap +
                                                    (window + points * size) * kCopy);
  const double mix =
      products_ * (points + (functions.reduced() ? real(combining_points(stencil_.basis_size)) : 0)) *
      (real(mixing_.sources) * size * std::max(vectors(mixing_.targets), kNarrowestProduct) * kProduct +
       kCall / kTileRows);
  return real(mixing_.groups) * (gather + mix) + taps * size * kPackNumber;
}

double CostModel::folded(int64_t ring) const {
  const double size = real(stencil_.basis_size);
  const double taps = real(footprint_.ring_taps(ring));
  const int64_t period = footprint_.target().nlon / footprint_.phases();
  const double pairs = real(mixing_.groups * mixing_.sources * mixing_.targets);
  const bool fits_l1 = mixing_.sources * std::ssize(footprint_.arcs(ring)) * footprint_.shift() <= kRowsInL1;
  const double per_load = std::max(kUnalignedLoad * (fits_l1 ? 1 : kBeyondL1),
                                   real(std::min(mixing_.targets, kFoldedTargets)) * kFoldedProduct);
  const double channel_loops =
      real(mixing_.groups * mixing_.sources * ceil_div(mixing_.targets, kFoldedTargets)) * per_load;
  // Starting a loop over a phase's taps costs about one more.
  const int64_t phases = footprint_.phases();
  const double padded_taps =
      real(phases * round_up(ceil_div(footprint_.ring_taps(ring), phases), kCorrelatedTaps));
  const double apply = channel_loops * (taps + real(phases)) * vectors(period, kFoldedVectors) +
                       pairs * taps * size / kLanes * kProduct;
  const double correlate = channel_loops * padded_taps * vectors(period) + pairs * taps * kSumLanes;
  const double transposes =
      kLanes * vectors(period) * kTranspose *
      (source_rings_per_ring_ * real(footprint_.shift()) * vectors(mixing_.groups * mixing_.sources) +
       products_ * real(footprint_.phases()) * vectors(mixing_.groups * mixing_.targets));
  return apply + (adjoint_ ? correlate : 0) + transposes + products_ * taps * (size * kFoldValue + kFindTap);
}

double CostModel::mixing_per_mixed_ring(Side mixing_side) const {
  const int64_t mixed_channels = gathers(mixing_side) ? mixing_.targets : mixing_.sources;
  const int64_t rows = (gathers(mixing_side) ? mixing_.sources : mixing_.targets) * stencil_.basis_size;
  const double modes =
      mode_vectors(gathers(mixing_side) ? footprint_.target().nlon : footprint_.source().nlon);
  const double mix = real(gathers(mixing_side) ? round_up(mixed_channels, kTileRows) * rows
                                               : round_up(rows, kTileRows) * mixed_channels) *
                         kProduct +
                     kCall;
  const double gradient = kLanes * (real(round_up(rows, kTileRows)) *
                                        std::max(vectors(mixed_channels), kNarrowestProduct) * kProduct +
                                    vectors(mixed_channels) * kTranspose);
  // Each block of modes reads all weights, and reads and writes their gradient. A tile serves more points.
  const int64_t weights = mixed_channels * rows;
  const double streaming = weights > kWeightsInL2 ? vectors(weights) * (adjoint_ ? 3 : 1) * kInOrder : 0;
  return real(mixing_.groups) * modes *
         (mix + (adjoint_ ? gradient : 0) + real(rows) * products_ * kCopy + streaming / (2 * kBlockVectors));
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
      real(std::ssize(footprint_.arcs(ring)) * std::ssize(plan_.symmetry().components)) * aliased;
  const double channel_loops =
      real(mixing_.groups) *
      (gathers(mixing_side) ? real(mixing_.sources) : products_ * real(mixing_.targets));
  return filters * (channel_loops * kModeProduct + kInOrder) +
         source_rings_per_ring_ * per_source_ring(mixing_side) +
         products_ * transform_cost(nlon, mixing_.groups * mixing_.targets,
                                    gathers(mixing_side) ? mode_vectors(nlon) : aliased) +
         (gathers(mixing_side) ? mixing_per_mixed_ring(mixing_side) : 0);
}

double CostModel::band_edge(Side mixing_side, int64_t ring) const {
  const double weights = real(mixing_.groups * mixing_.sources * mixing_.targets * stencil_.basis_size);
  // Half of an edge ring's source rings lie beyond the band, and are transformed all the same.
  return kBand + products_ * weights * kPackNumber +
         real(std::ssize(footprint_.arcs(ring))) / 2 * per_source_ring(mixing_side);
}

}  // namespace discosphere::detail
