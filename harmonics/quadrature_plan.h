// The weights of an integral over a grid.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/plan.h>

namespace discosphere::detail {

namespace gpu {
struct PlanTableCopies;
}

struct QuadratureSpec {
  Grid grid;
  bool normalize;  // divides by 4π

  static QuadratureSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const QuadratureSpec& other) const {
    return normalize == other.normalize && same_in_spec(grid, other.grid);
  }
};

class QuadraturePlan : public Plan {
 public:
  explicit QuadraturePlan(const QuadratureSpec& of_spec) : Plan(of_spec.to_json()), spec(of_spec) {}

  // The weight of a point on each ring of a regular grid, and of every point of another. Made on first use,
  // when the points are at hand.
  const std::vector<double>& table() const;
  std::vector<int64_t> table_shape() const;

  const QuadratureSpec spec;
  Lazy<gpu::PlanTableCopies> gpu_tables;

 private:
  Lazy<std::vector<double>> table_;
};

}  // namespace discosphere::detail
