#include <discosphere/basis/normalization.h>

#include <discosphere/support/interrupt.h>

#include <algorithm>
#include <cmath>

namespace discosphere::detail {

Normalizer::Normalizer(const StencilOptions& options, const Footprint& footprint)
    : options_(options),
      footprint_(footprint),
      size_(options.basis.size()),
      support_(options.out_grid.nlat() * size_),
      magnitude_(support_.size()) {}

// Calls visit(k, value, area of the input point, position among the ring's values).
template <class Visit>
void Normalizer::for_each_value(int64_t ring, std::span<double> values, const Visit& visit) const {
  int64_t position = 0;
  for (const Arc& arc : footprint_.arcs(ring)) {
    const double area =
        options_.in_grid.weights()[arc.source_ring] / static_cast<double>(2 * options_.in_grid.nlon());
    for (int64_t n = 0; n < arc.length; ++n) {
      check_interrupt(arc.tap + n);
      for (int64_t k = 0; k < size_; ++k, ++position) visit(k, values[position], area, position);
    }
  }
}

void Normalizer::measure(int64_t ring, std::span<double> values, std::span<uint8_t> own) {
  if (options_.zero_support == ZeroSupport::Include) std::ranges::fill(own, 1);
  // The ring's taps are those of all its phases together, and ⟨·⟩ is the mean over them.
  const double per_phase = 1 / static_cast<double>(footprint_.phases());
  double* support = &support_[ring * size_];
  std::vector<double> mean(size_);
  for_each_value(ring, values, [&](int64_t k, double value, double area, int64_t position) {
    support[k] += own[position] * area * per_phase;
    mean[k] += value * area * per_phase;
  });

  for (int64_t k = 0; k < size_; ++k) {
    const bool centred = options_.normalization == Normalization::Modal && !options_.basis.isotropic()[k];
    mean[k] = centred ? mean[k] / guarded(options_, support[k]) : 0;
  }
  double* magnitude = &magnitude_[ring * size_];
  for_each_value(ring, values, [&](int64_t k, double& value, double area, int64_t position) {
    value -= own[position] * mean[k];
    magnitude[k] += std::abs(value) * area * per_phase;
  });
}

std::vector<double> Normalizer::pooled() const {
  std::vector<double> means(size_);
  for (int64_t k = 0; k < size_; ++k) {
    double counted = 0;
    for (int64_t ring = 0; ring < options_.out_grid.nlat(); ++ring) {
      means[k] += magnitude_[ring * size_ + k];
      if (options_.zero_support != ZeroSupport::Exclude || support_[ring * size_ + k] > 0) ++counted;
    }
    means[k] /= std::max(counted, 1.0);
  }
  return means;
}

void Normalizer::scale(int64_t ring, std::span<double> values, std::span<const double> pooled) const {
  if (!weighs_by_area(options_)) return;
  std::vector<double> factor(size_);
  for (int64_t k = 0; k < size_; ++k) {
    const int64_t at = ring * size_ + k;
    factor[k] = 1 / divisor_of(options_, support_[at], magnitude_[at], pooled.empty() ? 0 : pooled[k]);
  }
  for_each_value(ring, values,
                 [&](int64_t k, double& value, double area, int64_t) { value *= area * factor[k]; });
}

double guarded(const StencilOptions& options, double divisor) {
  constexpr double kGuard = 1e-9;
  return rules_of(options.convention).additive_guard ? divisor + kGuard : std::max(divisor, kGuard);
}

double divisor_of(const StencilOptions& options, double support, double magnitude, double pooled) {
  switch (options.normalization) {
    case Normalization::Nodal:
    case Normalization::Modal:
      return guarded(options, magnitude);
    case Normalization::Mean:
      return guarded(options, pooled);
    case Normalization::Support:
      return guarded(options, support);
    case Normalization::Geometric:
      return guarded(options, (1 - std::cos(options.cutoff)) / 4);
    case Normalization::None:
      break;
  }
  return 1;
}

bool weighs_by_area(const StencilOptions& options) {
  return options.normalization != Normalization::None || rules_of(options.convention).none_keeps_area;
}

}  // namespace discosphere::detail
