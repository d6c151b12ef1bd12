// The formulas count each kernel's operations, and multiply each kind by its time.
#include <discosphere/disco/cost_model.h>

#include <discosphere/disco/cpu/kernel_shapes.h>
#include <discosphere/simd/fft_lengths.h>

#include <algorithm>

namespace discosphere::detail {
namespace {

constexpr double kNarrowestProduct = 1.5;  // in vectors: a narrower one waits for its loads
constexpr double kFewestFunctions = 2;     // so does a tiled stencil with fewer
constexpr double kSparseTap = 1.4;         // a multiply-add with a load of its own, over a dense one
constexpr double kMostSparseTime = 0.8;    // over the dense time, for skipping zeros to be worth its lists
constexpr double kBFloat16Product = 0.5;   // over a float32 one: AVX512-BF16's rate, which AMX exceeds
constexpr int64_t kRowsInL1 = 56;          // of one register tile's length each
constexpr int64_t kWeightsInL2 = 1 << 18;  // numbers

double real(int64_t count) { return static_cast<double>(count); }

}  // namespace

bool skips_zeros(const ConvPlan& plan) { return plan.nonzero_share() * kSparseTap < kMostSparseTime; }

CostModel::CostModel(const ConvPlan& plan, const Mixing& forward_mixing, bool adjoint, bool keep_signs,
                     const CpuCosts& costs)
    : plan_(plan),
      stencil_(plan.stencil()),
      footprint_(stencil_.footprint(adjoint)),
      reduced_(plan.reduced_rings(adjoint, keep_signs)),
      adjoint_(adjoint),
      mixing_(adjoint ? forward_mixing.reversed() : forward_mixing),
      products_(adjoint ? 2 : 1),
      source_rings_per_ring_(real(footprint_.source().nlat) / real(footprint_.target().nlat)),
      costs_(costs),
      lanes_(real(costs.vectors.floats)) {}

CostModel::CostModel(const Pass& pass)
    : CostModel(*pass.plan, pass.forward_mixing(), pass.adjoint, pass.keeps_signs,
                processors_costs(pass.bfloat16_product != nullptr)) {}

double CostModel::vectors(int64_t count, int64_t multiple) const {
  return real(round_up(ceil_div(count, costs_.vectors.floats), multiple));
}

// The vectors that one channel of one alias takes: a real and an imaginary part for half the modes.
double CostModel::mode_vectors(int64_t mixed_nlon) const {
  return 2 * vectors(mixed_nlon / 2 + 1, mode_block_vectors(costs_.vectors.registers));
}

double CostModel::direct(DirectKernel kernel, int64_t ring) const {
  const double numbers = source_rings_per_ring_ * real(footprint_.source().nlon * mixing_.sources) +
                         products_ * real(footprint_.target().nlon * mixing_.targets);
  return real(mixing_.groups) * numbers / lanes_ * costs_.times.from_memory +
         (kernel == DirectKernel::Tiled ? tiled(ring) : folded(ring));
}

double CostModel::tiled(int64_t ring) const {
  const WorkTimes& time = costs_.times;
  const ReducedRing& functions = reduced_[ring];
  const double size = real(functions.rank);
  const double taps = real(footprint_.ring_taps(ring));
  const double points = real(footprint_.target().nlon);
  const double periods = points / real(footprint_.phases());
  const double window = real(std::ssize(footprint_.arcs(ring)) * footprint_.source().nlon) +
                        taps * std::max(periods / real(kTilePoints), 1.0) / real(footprint_.phases());
  const double per_tap =
      !functions.reduced() && skips_zeros(plan_) ? size * plan_.nonzero_share() * kSparseTap : size;
  const double gather =
      vectors(mixing_.sources) * (periods * taps * std::max(per_tap, kFewestFunctions) * time.tap +
                                  (window + points * size) * time.copy);
  const double product = time.product * (costs_.mixes_in_bfloat16 ? kBFloat16Product : 1);
  const double mix =
      products_ * (points + (functions.reduced() ? real(combining_points(stencil_.basis_size)) : 0)) *
      (real(mixing_.sources) * size * std::max(vectors(mixing_.targets), kNarrowestProduct) * product +
       time.call / kProductRows);
  return real(mixing_.groups) * (gather + mix) + taps * size * time.pack_number;
}

double CostModel::folded(int64_t ring) const {
  const WorkTimes& time = costs_.times;
  const double size = real(stencil_.basis_size);
  const double taps = real(footprint_.ring_taps(ring));
  const int64_t phases = footprint_.phases();
  const int64_t period = footprint_.target().nlon / phases;
  const int64_t span = folded_span(costs_.vectors.registers);
  const double pairs = real(mixing_.groups * mixing_.sources * mixing_.targets);
  const bool fits_l1 = mixing_.sources * std::ssize(footprint_.arcs(ring)) * footprint_.shift() <= kRowsInL1;
  const double loads = real(mixing_.groups * mixing_.sources * ceil_div(mixing_.targets, kFoldedTargets));
  const double per_tap =
      loads * (time.unaligned_load + (fits_l1 ? 0 : time.beyond_l1)) + pairs * time.folded_product;
  // Starting a loop over a phase's taps costs about one more.
  const double apply =
      per_tap * (taps + real(phases)) * vectors(period, span) + pairs * taps * size / lanes_ * time.product;
  const double padded_taps = taps + real(phases * span) / real(2 * mixing_.sources);
  const double correlate = per_tap * padded_taps * vectors(period) + pairs * taps * time.sum_lanes;
  const double transposes =
      lanes_ * vectors(period) * time.transpose *
      (source_rings_per_ring_ * real(footprint_.shift()) * vectors(mixing_.groups * mixing_.sources) +
       products_ * real(phases) * vectors(mixing_.groups * mixing_.targets));
  return apply + (adjoint_ ? correlate : 0) + transposes +
         products_ * taps * (size * time.fold_value + time.find_tap);
}

double CostModel::transform(int64_t nlon, double spectrum_vectors) const {
  const WorkTimes& time = costs_.times;
  const int64_t count = nlon % 2 == 0 ? nlon / 2 : nlon;
  const int64_t inner = inner_fft_length(count, nlon % 2 == 0 ? count : nlon / 2 + 1);
  const int64_t stages = std::ssize(radices_of(inner));
  // Bluestein's form goes there and back, and multiplies in between.
  return real(count) * time.fft_ends +
         real(inner * (inner == count ? stages : 2 * stages + 1)) * time.fft_stage +
         lanes_ * spectrum_vectors * time.transpose;
}

double CostModel::transform_ring(int64_t nlon, int64_t channels, double spectrum_vectors) const {
  return vectors(channels) * transform(nlon, spectrum_vectors) +
         real(channels) *
             (real(nlon) / lanes_ * costs_.times.from_memory + spectrum_vectors * costs_.times.band_traffic);
}

double CostModel::mixing_per_mixed_ring(Side mixing_side) const {
  const WorkTimes& time = costs_.times;
  const int64_t mixed_channels = gathers(mixing_side) ? mixing_.targets : mixing_.sources;
  const int64_t rows = (gathers(mixing_side) ? mixing_.sources : mixing_.targets) * stencil_.basis_size;
  const double modes =
      mode_vectors(gathers(mixing_side) ? footprint_.target().nlon : footprint_.source().nlon);
  const double mix = real(gathers(mixing_side) ? round_up(mixed_channels, kProductRows) * rows
                                               : round_up(rows, kProductRows) * mixed_channels) *
                         time.product +
                     time.call;
  const double gradient = lanes_ * (real(round_up(rows, kProductRows)) *
                                        std::max(vectors(mixed_channels), kNarrowestProduct) * time.product +
                                    vectors(mixed_channels) * time.transpose);
  // Each block of modes reads all weights, and reads and writes their gradient. A tile serves more points.
  const int64_t weights = mixed_channels * rows;
  const double streaming = weights > kWeightsInL2 ? vectors(weights) * (adjoint_ ? 3 : 1) * time.in_order : 0;
  return real(mixing_.groups) * modes *
         (mix + (adjoint_ ? gradient : 0) + real(rows) * products_ * time.copy +
          streaming / (2 * real(mode_block_vectors(costs_.vectors.registers))));
}

// Of one channel of a filtered ring.
double CostModel::aliased_vectors(Side mixing_side) const {
  return gathers(mixing_side) ? real(footprint_.shift()) * mode_vectors(footprint_.target().nlon)
                              : real(footprint_.phases()) * mode_vectors(footprint_.source().nlon);
}

double CostModel::transform_source_ring(Side mixing_side) const {
  const int64_t nlon = footprint_.source().nlon;
  return transform_ring(nlon, mixing_.groups * mixing_.sources,
                        gathers(mixing_side) ? aliased_vectors(mixing_side) : mode_vectors(nlon));
}

double CostModel::products_of_modes(Side mixing_side, int64_t ring) const {
  const double filters = real(std::ssize(footprint_.arcs(ring)) * std::ssize(plan_.symmetry().components)) *
                         aliased_vectors(mixing_side);
  const double channel_loops =
      real(mixing_.groups) *
      (gathers(mixing_side) ? real(mixing_.sources) : products_ * real(mixing_.targets));
  return filters * (channel_loops * costs_.times.mode_product + costs_.times.in_order) +
         (gathers(mixing_side) ? 1 : source_rings_per_ring_) * mixing_per_mixed_ring(mixing_side);
}

double CostModel::spectral(Side mixing_side, int64_t ring) const {
  const int64_t nlon = footprint_.target().nlon;
  return source_rings_per_ring_ * transform_source_ring(mixing_side) + products_of_modes(mixing_side, ring) +
         products_ * transform_ring(nlon, mixing_.groups * mixing_.targets,
                                    gathers(mixing_side) ? mode_vectors(nlon) : aliased_vectors(mixing_side));
}

double CostModel::band_edge(Side mixing_side, int64_t ring) const {
  const double weights = real(mixing_.groups * mixing_.sources * mixing_.targets * stencil_.basis_size);
  // Half of an edge ring's source rings lie beyond the band, and are transformed all the same.
  return costs_.times.band + products_ * weights * costs_.times.pack_number +
         real(std::ssize(footprint_.arcs(ring))) / 2 *
             (transform_source_ring(mixing_side) +
              (gathers(mixing_side) ? 0 : mixing_per_mixed_ring(mixing_side)));
}

}  // namespace discosphere::detail
