#include <discosphere/basis/warnings.h>

#include <discosphere/basis/point_tree.h>
#include <discosphere/basis/release_rules.h>
#include <discosphere/support/require.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

bool is_isotropic(const FilterBasis& basis) {
  return std::ranges::all_of(basis.isotropic(), std::identity());
}

bool has_opposite_points(const Grid& first, const Grid& second) {
  // Longitudes differ by the first ones' difference plus any number of these steps.
  const double step = 2 * pi / static_cast<double>(std::lcm(first.nlon(), second.nlon()));
  const double miss = std::abs(std::remainder(first.first_longitude() - second.first_longitude() - pi, step));
  return std::ranges::any_of(first.colatitudes(), [&](double colatitude) {
    return rings_within(second.colatitudes(), pi - colatitude, kCoincident).size() > 0 &&
           std::sin(colatitude) * miss < kCoincident;
  });
}

// Every direction leads to a disk's antipode, so a function of the bearing has no value there.
std::string wide_disk_warning(const StencilOptions& options) {
  std::string degrees = cutoff_warning(options.cutoff);
  if (options.radius() < pi || is_isotropic(options.basis) || is_flat(options.in_grid, options.out_grid) ||
      !has_opposite_points(options.in_grid, options.out_grid)) {
    return degrees;
  }
  return concat(
      degrees.empty() ? concat("theta_cutoff is ", options.cutoff, ", so") : degrees + ". As it is,",
      " a disk holds the grid point opposite its centre. That antipode has no bearing, and rounding "
      "decides what the anisotropic functions of ",
      options.basis,
      " are there: results may differ from torch-harmonics', and between machines. Use a theta_cutoff "
      "of at most 3.138, or an isotropic basis");
}

// A disk of three quarters of the spacing holds a point wherever it lies among the rings.
std::string gap_warning(const StencilOptions& options) {
  const Grid& in = options.in_grid;
  if (!is_flat(in, options.out_grid) || data_of(in).kind == GridKind::Points || in.nlat() < 2 ||
      options.cutoff >= 0.75 * in.node_spacing() ||
      farthest_from(grid_points(in), grid_points(options.out_grid)) <= options.radius()) {
    return "";
  }
  return concat("theta_cutoff is ", options.cutoff, ", so some points of ", options.out_grid,
                " have no point of ", in,
                " in their disks, and get only the bias. Use at least the node_spacing of grid_in, ",
                in.node_spacing());
}

// Divisors are shares of the sphere, and never taken as less than 1e-9.
std::string tiny_disk_warning(const StencilOptions& options) {
  constexpr double kSmallShare = 1e-8;
  if (options.in_grid.is_regular() || options.normalization == Normalization::None ||
      options.cutoff * options.cutoff / 4 > kSmallShare ||
      std::ranges::max(grid_points(options.in_grid).areas()) / (4 * pi) > kSmallShare) {
    return "";
  }
  return concat(
      "theta_cutoff is ", options.cutoff, ", and so small a disk of ", options.in_grid,
      " is not fully normalised: filters are divided by at least 1e-9 of the sphere, and come out too weak. "
      "Use a theta_cutoff above 0.0002, or from_points with all areas multiplied by one large number");
}

std::string empty_disk_warning(const StencilOptions& options) {
  if (has_taps(options.in_grid, options.out_grid, options.radius())) return gap_warning(options);
  return concat(
      "theta_cutoff is ", options.cutoff, ", and no point of ", options.in_grid, " is that close to one of ",
      options.out_grid,
      ": every disk is empty, and the layer ignores its input. The smallest cutoff that gives every "
      "output point an input is ",
      smallest_cutoff(options.in_grid, options.out_grid));
}

std::string rounding_warning(const StencilOptions& options) {
  // With ZeroSupport::Include every point counts, on an edge or not.
  if (counts_points_on_edges(options) && options.zero_support != ZeroSupport::Include) {
    return concat(
        "basis_norm_mode is \"", name_of(options.normalization), "\" with the anisotropic hats ",
        options.basis,
        ". torch-harmonics counts the points on a hat's edge as its rounding falls, so its results can "
        "differ from this layer's by tens of percent. For weights trained there, convert the live model, "
        "and save and load that; for a new model pass zero_support=\"include\", or use \"nodal\" or "
        "\"mean\"");
  }
  if (options.normalization != Normalization::Modal || !rules_of(options.convention).additive_guard)
    return "";
  return concat(
      R"(basis_norm_mode is "modal" under convention ")", name_of(options.convention),
      "\". Where a function is constant on a disk, its rounding error is divided by 1e-9 and can decide "
      "the results. For trained weights, convert the live torch-harmonics model; for a new model use "
      "\"nodal\", or the default convention");
}

}  // namespace

std::string cutoff_warning(double cutoff) {
  if (cutoff <= static_cast<float>(pi)) return "";  // which is just above π
  return concat("theta_cutoff is ", cutoff,
                ", more than pi, so every disk covers the whole sphere. It is in radians: for ", cutoff,
                " degrees pass ", cutoff * pi / 180);
}

bool counts_points_on_edges(const StencilOptions& options) {
  return !is_flat(options.in_grid, options.out_grid) && options.basis.name() == "piecewise linear" &&
         !is_isotropic(options.basis) &&
         (options.normalization == Normalization::Support || options.normalization == Normalization::Modal);
}

std::vector<std::string> table_warnings(const StencilOptions& options) {
  std::vector warnings{wide_disk_warning(options), empty_disk_warning(options), tiny_disk_warning(options),
                       rounding_warning(options)};
  std::erase(warnings, "");
  return warnings;
}

}  // namespace discosphere::detail
