// Turns sampled basis functions f into the table Ψ = f · area / divisor.
#pragma once

#include <discosphere/basis/release_rules.h>
#include <discosphere/basis/stencil.h>

#include <span>
#include <vector>

namespace discosphere::detail {

// Keeps a divisor away from zero, in the convention's way.
double guarded(const StencilOptions& options, double divisor);

// Of one function on one disk, from its ⟨1⟩, its ⟨|f|⟩, and the mean of that over the grid.
double divisor_of(const StencilOptions& options, double support, double magnitude, double pooled);

bool weighs_by_area(const StencilOptions& options);

// Measures each output ring, and then scales it. Different rings may be handled by different threads.
// `values` are those of one ring's taps.
class Normalizer {
 public:
  Normalizer(const StencilOptions& options, const Footprint& footprint);

  // `own` says, for each value, whether the tap is in the function's own support.
  void measure(int64_t ring, std::span<double> values, std::span<uint8_t> own);
  // Each function's mean ⟨|f|⟩ over the rings, once all are measured.
  std::vector<double> pooled() const;
  // Only Normalization::Mean reads `pooled`.
  void scale(int64_t ring, std::span<double> values, std::span<const double> pooled) const;

 private:
  template <class Visit>
  void for_each_value(int64_t ring, std::span<double> values, const Visit& visit) const;

  const StencilOptions& options_;
  const Footprint& footprint_;
  int64_t size_;
  std::vector<double> support_;    // ⟨1⟩ as [ring][k]
  std::vector<double> magnitude_;  // ⟨|f|⟩ as [ring][k]
};

}  // namespace discosphere::detail
