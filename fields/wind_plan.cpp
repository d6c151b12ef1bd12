#include <discosphere/fields/wind_plan.h>

#include <discosphere/basis/spec_json.h>
#include <discosphere/support/interrupt.h>

#include <cmath>

namespace discosphere::detail {
namespace {
constexpr std::string_view kKind = "wind";
}

WindSpec WindSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) { return WindSpec{grid_from_json(fields.at("in"))}; });
}

std::string WindSpec::to_json() const {
  return write_spec(kKind, {{"in", grid_to_json(grid)}}, /*oldest_version=*/2);
}

const std::vector<double>& WindPlan::table() const {
  return table_.get([&] {
    const Points& points = grid_points(spec.grid);
    const int64_t count = points.size();
    std::vector<double> values(kAngleFunctions * count);
    for (int64_t n = 0; n < count; ++n) {
      check_interrupt(n);
      values[n] = std::sin(points.colatitude(n));
      values[count + n] = std::cos(points.colatitude(n));
      values[2 * count + n] = std::sin(points.longitude(n));
      values[3 * count + n] = std::cos(points.longitude(n));
    }
    count_bytes(values.size() * sizeof(double));
    return values;
  });
}

std::vector<int64_t> WindPlan::table_shape() const {
  std::vector<int64_t> shape = spec.grid.shape();
  shape.insert(shape.begin(), kAngleFunctions);
  return shape;
}

}  // namespace discosphere::detail
