#include <discosphere/basis/stencil.h>

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/limits.h>
#include <discosphere/basis/normalization.h>

#include <cmath>
#include <numbers>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

struct Polar {
  double r;
  double phi;
};

// Sees the points of one ring from a centre on another.
class RingView {
 public:
  RingView(double centre, double point)
      : centre_(centre),
        sin_a_(std::sin(centre)),
        cos_a_(std::cos(centre)),
        sin_b_(std::sin(point)),
        cos_b_(std::cos(point)) {}

  // `turn` is the point's longitude minus the centre's, as a fraction of the circle in [0, 1).
  Polar at(double turn) const {
    const double sin_d = std::sin(2 * pi * turn);
    const double cos_d = std::cos(2 * pi * turn);
    const double x = cos_a_ * cos_d * sin_b_ - sin_a_ * cos_b_;
    const double y = sin_d * sin_b_;
    const double z = sin_a_ * cos_d * sin_b_ + cos_a_ * cos_b_;
    const double r = std::atan2(std::sqrt(x * x + y * y), z);
    const Polar place = r < kCoincident ? Polar{0, bearing_at_centre(turn)} : Polar{r, std::atan2(y, x)};
    return {place.r, place.phi < 0 ? place.phi + 2 * pi : place.phi};
  }

 private:
  static constexpr double kCoincident = 1e-9;

  // The centre has no bearing, yet anisotropic hats see one. This is what torch-harmonics' rounding gives.
  double bearing_at_centre(double turn) const {
    if (centre_ < kCoincident) return turn > 0.25 && turn <= 0.75 ? pi : 0;
    if (centre_ > pi - kCoincident) return turn > 0 ? pi * (0.5 - turn) : 0;
    return 0;
  }

  double centre_, sin_a_, cos_a_, sin_b_, cos_b_;
};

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
      const auto steps = static_cast<double>(wrap(sign * (arc.first + n), circle));
      const double turn = steps / static_cast<double>(circle) + offset;
      visit(arc.tap + n, view.at(turn - std::floor(turn)));
    }
  }
}

// Polar rings hold most taps, so threads share the rings by cost.
void for_each_ring(const Footprint& footprint, const Executor& executor, const Executor::Task& task) {
  const auto parts = split_by_cost(footprint.target().nlat, executor.fine_parts(), [&](int64_t ring) {
    return static_cast<double>(footprint.ring_taps(ring) + 1);
  });
  executor.run(std::ssize(parts), [&](int64_t part) {
    for (int64_t ring = parts[part].begin; ring < parts[part].end; ++ring) task(ring);
  });
}

// The user's function is called once and on this thread: it need not be thread-safe, and may be Python.
void sample_user_basis(const StencilOptions& options, const Executor& executor, Stencil& stencil) {
  std::vector<double> u(stencil.forward.taps());
  std::vector<double> phi(u.size());
  for_each_ring(stencil.forward, executor, [&](int64_t ring) {
    for_each_place(options, stencil.forward, ring, [&](int64_t tap, Polar place) {
      u[tap] = std::min(place.r / (kRadiusPerCutoff * options.cutoff), 1.0);
      phi[tap] = place.phi;
    });
  });
  options.basis.definition().user_function(u, phi, stencil.values);
}

}  // namespace

StencilOptions resolve_stencil_options(const Grid& in_grid, const Grid& out_grid, const FilterBasis& basis,
                                       std::optional<double> cutoff,
                                       std::optional<Normalization> normalization, ZeroSupport zero_support,
                                       Convention convention, bool transposed) {
  return {in_grid,
          out_grid,
          basis,
          resolve_cutoff(cutoff, transposed ? in_grid : out_grid, convention),
          normalization.value_or(rules_of(convention).default_normalization),
          zero_support,
          convention,
          transposed};
}

Stencil empty_stencil(const Grid& in_grid, const Grid& out_grid, double cutoff, int64_t basis_size) {
  const Footprint forward(in_grid, out_grid, kRadiusPerCutoff * cutoff, kMaxTableValues / basis_size);
  return {forward, forward.reversed(), basis_size, {}, {}};
}

Stencil build_stencil(const StencilOptions& options, const Executor& executor) {
  const int64_t size = options.basis.size();
  Stencil stencil = empty_stencil(options.in_grid, options.out_grid, options.cutoff, size);
  const Footprint& footprint = stencil.forward;
  stencil.values.resize(footprint.taps() * size);

  const BasisDefinition& basis = options.basis.definition();
  BasisEvaluator evaluator;
  if (basis.user_function) {
    sample_user_basis(options, executor, stencil);
  } else {
    evaluator = basis.evaluator(kRadiusPerCutoff * options.cutoff, rules_of(options.convention));
  }

  Normalizer normalizer(options, stencil);
  for_each_ring(footprint, executor, [&](int64_t ring) {
    if (footprint.arcs(ring).empty()) return;
    const int64_t first_tap = footprint.arcs(ring).front().tap;
    std::vector<uint8_t> own(footprint.ring_taps(ring) * size, 1);
    if (evaluator) {
      for_each_place(options, footprint, ring, [&](int64_t tap, Polar place) {
        evaluator(place.r, place.phi, &stencil.values[tap * size], &own[(tap - first_tap) * size]);
      });
    }
    normalizer.measure(ring, own);
  });
  normalizer.pool_rings();
  for_each_ring(footprint, executor, [&](int64_t ring) { normalizer.scale(ring); });
  return stencil;
}

}  // namespace discosphere::detail
