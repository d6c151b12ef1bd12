// The directions of east and north at each point of a grid.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/plan.h>

namespace discosphere::detail {

namespace gpu {
struct PlanTableCopies;
}

struct WindSpec {
  Grid grid;

  static WindSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const WindSpec& other) const { return same_in_spec(grid, other.grid); }
};

class WindPlan : public Plan {
 public:
  static constexpr int64_t kAngleFunctions = 4;

  explicit WindPlan(const WindSpec& of_spec) : Plan(of_spec.to_json()), spec(of_spec) {}

  // [sin θ, cos θ, sin λ, cos λ][point], of the colatitude and the longitude. Made on first use, when the
  // points are at hand.
  const std::vector<double>& table() const;
  std::vector<int64_t> table_shape() const;

  const WindSpec spec;
  Lazy<gpu::PlanTableCopies> gpu_tables;

 private:
  Lazy<std::vector<double>> table_;
};

}  // namespace discosphere::detail
