#include <discosphere/basis/normalization.h>

#include <algorithm>
#include <cmath>

namespace discosphere::detail {

Normalizer::Normalizer(const StencilOptions& options, Stencil& stencil)
    : options_(options),
      rules_(rules_of(options.convention)),
      stencil_(stencil),
      support_(options.out_grid.nlat() * stencil.basis_size),
      magnitude_(support_.size()),
      pooled_(stencil.basis_size) {}

// Calls visit(k, value, area of the input point, position among the ring's values).
template <class Visit>
void Normalizer::for_each_value(int64_t ring, const Visit& visit) {
  const int64_t size = stencil_.basis_size;
  int64_t position = 0;
  for (const Arc& arc : stencil_.forward.arcs(ring)) {
    const double area =
        options_.in_grid.weights()[arc.source_ring] / static_cast<double>(2 * options_.in_grid.nlon());
    double* value = &stencil_.values[arc.tap * size];
    for (int64_t n = 0; n < arc.length; ++n) {
      for (int64_t k = 0; k < size; ++k) visit(k, *value++, area, position++);
    }
  }
}

void Normalizer::measure(int64_t ring, std::span<uint8_t> own) {
  if (options_.zero_support == ZeroSupport::Include) std::ranges::fill(own, 1);
  const int64_t size = stencil_.basis_size;
  // The ring's taps are those of all its phases together, and ⟨·⟩ is the mean over them.
  const double per_phase = 1 / static_cast<double>(stencil_.forward.phases());
  double* support = &support_[ring * size];
  std::vector<double> mean(size);
  for_each_value(ring, [&](int64_t k, double value, double area, int64_t position) {
    support[k] += own[position] * area * per_phase;
    mean[k] += value * area * per_phase;
  });

  for (int64_t k = 0; k < size; ++k) {
    const bool centred = options_.normalization == Normalization::Modal && !options_.basis.isotropic()[k];
    mean[k] = centred ? mean[k] / guarded(support[k]) : 0;
  }
  double* magnitude = &magnitude_[ring * size];
  for_each_value(ring, [&](int64_t k, double& value, double area, int64_t position) {
    value -= own[position] * mean[k];
    magnitude[k] += std::abs(value) * area * per_phase;
  });
}

void Normalizer::pool_rings() {
  const int64_t size = stencil_.basis_size;
  for (int64_t k = 0; k < size; ++k) {
    double counted = 0;
    for (int64_t ring = 0; ring < options_.out_grid.nlat(); ++ring) {
      pooled_[k] += magnitude_[ring * size + k];
      if (options_.zero_support != ZeroSupport::Exclude || support_[ring * size + k] > 0) ++counted;
    }
    pooled_[k] /= std::max(counted, 1.0);
  }
}

void Normalizer::scale(int64_t ring) {
  if (options_.normalization == Normalization::None && !rules_.none_keeps_area) return;
  std::vector<double> factor(stencil_.basis_size);
  for (int64_t k = 0; k < stencil_.basis_size; ++k) factor[k] = 1 / divisor(ring, k);
  for_each_value(ring, [&](int64_t k, double& value, double area, int64_t) { value *= area * factor[k]; });
}

double Normalizer::guarded(double divisor) const {
  constexpr double kGuard = 1e-9;
  return rules_.additive_guard ? divisor + kGuard : std::max(divisor, kGuard);
}

double Normalizer::divisor(int64_t ring, int64_t k) const {
  switch (options_.normalization) {
    case Normalization::Nodal:
    case Normalization::Modal:
      return guarded(magnitude_[ring * stencil_.basis_size + k]);
    case Normalization::Mean:
      return guarded(pooled_[k]);
    case Normalization::Support:
      return guarded(support_[ring * stencil_.basis_size + k]);
    case Normalization::Geometric:
      return guarded((1 - std::cos(options_.cutoff)) / 4);
    case Normalization::None:
      break;
  }
  return 1;
}

}  // namespace discosphere::detail
