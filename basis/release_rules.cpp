#include <discosphere/basis/release_rules.h>

#include <discosphere/basis/grid_data.h>
#include <discosphere/support/require.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace discosphere::detail {

ReleaseRules rules_of(Convention convention) {
  const bool oldest = convention == Convention::TorchHarmonics_0_7_4;
  const bool early = convention < Convention::TorchHarmonics_0_9_1;
  return {
      .default_normalization = early ? Normalization::Mean : Normalization::Nodal,
      .cutoff_from_ring_gap = convention >= Convention::TorchHarmonics_0_9_3,
      .additive_guard = early,
      .none_keeps_area = oldest || !early,
      .gaussian_morlet = oldest,
      .unit_zernike = !early,
      .float32_knots = early,
      .early_neighborhood = early,
      .triangular_truncation = convention >= Convention::TorchHarmonics_0_9_0,
      .schmidt_vectors = convention >= Convention::TorchHarmonics_0_9_0,
  };
}

double resolve_cutoff(std::optional<double> cutoff, const Grid& grid, Convention convention) {
  if (cutoff) {
    require(*cutoff > 0 && *cutoff < 1e300, "theta_cutoff is ", *cutoff,
            "; expected a finite, positive angle in radians, or leave it out for the grid's spacing");
    return *cutoff;
  }
  require(grid.nlat() > 1, "the grid ", grid, " has one ring and so no default theta_cutoff; give one");
  if (!rules_of(convention).cutoff_from_ring_gap && !is_band(grid)) {
    return std::numbers::pi / static_cast<double>(grid.nlat() - 1);
  }
  const auto& theta = grid.colatitudes();
  double gap = 0;
  for (size_t i = 1; i < theta.size(); ++i) gap = std::max(gap, std::abs(theta[i] - theta[i - 1]));
  return gap;
}

}  // namespace discosphere::detail
