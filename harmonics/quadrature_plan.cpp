#include <discosphere/harmonics/quadrature_plan.h>

#include <discosphere/basis/spec_json.h>

#include <numbers>

namespace discosphere::detail {
namespace {
constexpr std::string_view kKind = "quadrature";
}

QuadratureSpec QuadratureSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) {
    return QuadratureSpec{grid_from_json(fields.at("grid")), fields.at("normalize")};
  });
}

std::string QuadratureSpec::to_json() const {
  return write_spec(kKind, {{"grid", grid_to_json(grid)}, {"normalize", normalize}}, /*oldest_version=*/2);
}

const std::vector<double>& QuadraturePlan::table() const {
  return table_.get([&] {
    using std::numbers::pi;
    const Grid& grid = spec.grid;
    std::vector<double> weights = grid.is_regular() ? grid.weights() : grid.areas();
    const double step = grid.is_regular() ? 2 * pi / static_cast<double>(grid.nlon()) : 1;
    for (double& weight : weights) weight *= spec.normalize ? step / (4 * pi) : step;
    count_bytes(weights.size() * sizeof(double));
    return weights;
  });
}

std::vector<int64_t> QuadraturePlan::table_shape() const {
  return spec.grid.is_regular() ? std::vector{spec.grid.nlat()} : spec.grid.shape();
}

}  // namespace discosphere::detail
