#include <discosphere/fields/fill_plan.h>

#include <discosphere/basis/spec_json.h>

#include <cmath>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "fill";

// Zernike's first polynomial is the constant.
StencilOptions constant_filter(const FillSpec& spec) {
  require(std::isfinite(spec.cutoff) && spec.cutoff > 0, "theta_cutoff is ", spec.cutoff,
          "; expected a positive angle in radians, such as that of the convolution that follows");
  return resolve_stencil_options(spec.grid, spec.grid, FilterBasis::zernike(1), spec.cutoff,
                                 Normalization::Nodal, ZeroSupport::Legacy, kDefaultConvention,
                                 /*transposed=*/false);
}

}  // namespace

FillSpec FillSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) {
    return FillSpec{grid_from_json(fields.at("in")), fields.at("cutoff").get<double>()};
  });
}

std::string FillSpec::to_json() const {
  return write_spec(kKind, {{"in", grid_to_json(grid)}, {"cutoff", cutoff}}, /*oldest_version=*/2);
}

bool FillSpec::operator==(const FillSpec& other) const {
  return cutoff == other.cutoff && same_in_spec(grid, other.grid);
}

FillPlan::FillPlan(const FillSpec& of_spec)
    : Plan(of_spec.to_json()), spec(of_spec), disk_means(ConvPlan::of(constant_filter(spec))) {}

}  // namespace discosphere::detail
