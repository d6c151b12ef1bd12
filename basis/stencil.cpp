#include <discosphere/basis/stencil.h>

#include <discosphere/basis/disk_coordinates.h>
#include <discosphere/basis/limits.h>
#include <discosphere/basis/normalization.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

// The centre has no bearing, yet anisotropic hats see one. This is what torch-harmonics' rounding gives.
// `turn` is the point's longitude minus the centre's, as a fraction of the circle in [0, 1).
double bearing_at_centre(double colatitude, double turn) {
  if (colatitude < kCoincident) return turn > 0.25 && turn <= 0.75 ? pi : 0;
  if (colatitude > pi - kCoincident && turn > 0) return pi * (0.5 - turn) + (turn > 0.5 ? 2 * pi : 0);
  return 0;
}

// Calls visit(tap, place on the disk) for the taps of one output ring.
template <class Visit>
void for_each_place(const StencilOptions& options, const Footprint& footprint, int64_t ring,
                    const Visit& visit) {
  const int64_t sign = options.transposed ? -1 : 1;
  const double offset = static_cast<double>(sign) *
                        (options.in_grid.first_longitude() - options.out_grid.first_longitude()) / (2 * pi);
  const int64_t circle = footprint.circle();
  for (const Arc& arc : footprint.arcs(ring)) {
    const double out = options.out_grid.colatitudes()[ring];
    const double in = options.in_grid.colatitudes()[arc.source_ring];
    const RingView view = options.transposed ? RingView(in, out) : RingView(out, in);
    for (int64_t n = 0; n < arc.length; ++n) {
      check_interrupt(arc.tap + n);
      const auto steps = static_cast<double>(wrap(sign * (arc.first + n), circle));
      const double turn = steps / static_cast<double>(circle) + offset;
      const double fraction = turn - std::floor(turn);
      const Polar place = view.at(2 * pi * fraction);
      visit(arc.tap + n,
            place.r > 0 ? place : Polar{0, bearing_at_centre(options.transposed ? in : out, fraction)});
    }
  }
}

// Polar rings hold most taps, so threads share the rings by cost.
void for_each_ring(const Footprint& footprint, Range rings, const Executor& executor,
                   const Executor::Task& task) {
  const auto parts = split_by_cost(rings.size(), executor.fine_parts(), [&](int64_t i) {
    check_interrupt();
    return static_cast<double>(footprint.ring_taps(rings.begin + i) + 1);
  });
  run_interruptibly(executor, std::ssize(parts), [&](int64_t part) {
    for (int64_t i = parts[part].begin; i < parts[part].end; ++i) task(rings.begin + i);
  });
}

Range all_rings(const Footprint& footprint) { return {0, footprint.target().nlat}; }

std::span<double> ring_values(Stencil& stencil, int64_t ring) {
  if (stencil.forward.arcs(ring).empty()) return {};
  return std::span(stencil.values)
      .subspan(stencil.forward.arcs(ring).front().tap * stencil.basis_size,
               stencil.forward.ring_taps(ring) * stencil.basis_size);
}

// Samples and measures the rings of a whole footprint, one at a time.
struct RingSampler {
  explicit RingSampler(const StencilOptions& options)
      : options(options),
        footprint(table_footprint(options.in_grid, options.out_grid, options.cutoff, options.basis.size())),
        normalizer(options, footprint),
        evaluator(evaluator_of(options)) {}

  // A user's function has filled `values` already.
  void sample(int64_t ring, std::span<double> values) {
    if (values.empty()) return;
    std::vector<uint8_t> own(values.size(), 1);
    if (evaluator) {
      const int64_t first_tap = footprint.arcs(ring).front().tap;
      const int64_t size = options.basis.size();
      for_each_place(options, footprint, ring, [&](int64_t tap, Polar place) {
        evaluator(place.r, place.phi, &values[(tap - first_tap) * size], &own[(tap - first_tap) * size]);
      });
    }
    normalizer.measure(ring, values, own);
  }

  const StencilOptions& options;
  Footprint footprint;
  Normalizer normalizer;
  BasisEvaluator evaluator;
};

// The user's function is called once and on this thread: it need not be thread-safe, and may be Python.
void sample_user_basis(const StencilOptions& options, const Executor& executor, Stencil& stencil) {
  std::vector<double> u = zeros_interruptibly(stencil.forward.taps());
  std::vector<double> phi = zeros_interruptibly(stencil.forward.taps());
  for_each_ring(stencil.forward, all_rings(stencil.forward), executor, [&](int64_t ring) {
    for_each_place(options, stencil.forward, ring, [&](int64_t tap, Polar place) {
      u[tap] = std::min(place.r / options.radius(), 1.0);
      phi[tap] = place.phi;
    });
  });
  definition_of(options.basis).user_function(u, phi, stencil.values);
}

}  // namespace

BasisEvaluator evaluator_of(const StencilOptions& options) {
  const BasisDefinition& basis = definition_of(options.basis);
  return basis.user_function ? nullptr : basis.evaluator(options.radius(), rules_of(options.convention));
}

StencilOptions resolve_stencil_options(const Grid& in_grid, const Grid& out_grid, const FilterBasis& basis,
                                       std::optional<double> cutoff,
                                       std::optional<Normalization> normalization, ZeroSupport zero_support,
                                       Convention convention, bool transposed) {
  const Grid& centres = transposed ? in_grid : out_grid;
  if (!cutoff && is_flat(in_grid, out_grid)) cutoff = centres.node_spacing();
  // The default cutoff comes from the rings, and is more than this.
  if (!cutoff && !rough_colatitudes(centres).empty()) {
    check_size_roughly(in_grid, out_grid, pi / static_cast<double>(centres.nlat() + 1),
                       kMaxTableValues / basis.size());
  }
  return {in_grid,
          out_grid,
          basis,
          resolve_cutoff(cutoff, centres, convention),
          normalization.value_or(rules_of(convention).default_normalization),
          zero_support,
          convention,
          transposed};
}

Footprint table_footprint(const Grid& in_grid, const Grid& out_grid, double cutoff, int64_t basis_size) {
  return {in_grid, out_grid, kRadiusPerCutoff * cutoff, kMaxTableValues / basis_size};
}

Stencil empty_stencil(const Footprint& forward, int64_t basis_size) {
  return {forward, forward.reversed(), basis_size, {}};
}

Stencil build_stencil(const StencilOptions& options, const Executor& executor) {
  RingSampler sampler(options);
  const Footprint& footprint = sampler.footprint;
  Stencil stencil = empty_stencil(footprint, options.basis.size());
  stencil.values = zeros_interruptibly(footprint.taps() * stencil.basis_size);
  if (definition_of(options.basis).user_function) sample_user_basis(options, executor, stencil);
  for_each_ring(footprint, all_rings(footprint), executor,
                [&](int64_t ring) { sampler.sample(ring, ring_values(stencil, ring)); });
  const std::vector<double> pooled = sampler.normalizer.pooled();
  for_each_ring(footprint, all_rings(footprint), executor,
                [&](int64_t ring) { sampler.normalizer.scale(ring, ring_values(stencil, ring), pooled); });
  return stencil;
}

Stencil cut_stencil(const Stencil& whole, RingWindow window) {
  check_interrupt();
  Stencil part = empty_stencil(whole.forward.within(window), whole.basis_size);
  part.values.reserve(part.forward.taps() * part.basis_size);
  for (int64_t ring = window.out.begin; ring < window.out.end; ++ring) {
    for (const Arc& arc : whole.forward.arcs(ring)) {
      if (arc.source_ring < window.in.begin || arc.source_ring >= window.in.end) continue;
      check_interrupt();
      const auto first = whole.values.begin() + arc.tap * whole.basis_size;
      part.values.insert(part.values.end(), first, first + arc.length * whole.basis_size);
    }
  }
  return part;
}

// A ring is normalised over its whole disk, and only then cut.
Stencil build_window(const StencilOptions& options, RingWindow window, std::span<const double> pooled,
                     const Executor& executor) {
  RingSampler sampler(options);
  Stencil band = empty_stencil(sampler.footprint.within({{0, options.in_grid.nlat()}, window.out}),
                               options.basis.size());
  band.values = zeros_interruptibly(band.forward.taps() * band.basis_size);
  for_each_ring(sampler.footprint, window.out, executor, [&](int64_t ring) {
    const std::span<double> values = ring_values(band, ring - window.out.begin);
    sampler.sample(ring, values);
    sampler.normalizer.scale(ring, values, pooled);
  });
  return cut_stencil(band, {window.in, all_rings(band.forward)});
}

std::vector<double> pooled_magnitudes(const StencilOptions& options, const Executor& executor) {
  if (options.normalization != Normalization::Mean) return {};
  RingSampler sampler(options);
  for_each_ring(sampler.footprint, all_rings(sampler.footprint), executor, [&](int64_t ring) {
    std::vector<double> values =
        zeros_interruptibly(sampler.footprint.ring_taps(ring) * options.basis.size());
    sampler.sample(ring, values);
  });
  return sampler.normalizer.pooled();
}

}  // namespace discosphere::detail
