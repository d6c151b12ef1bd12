// Average pooling over windows of level, latitude and longitude.
#pragma once

#include <discosphere/basis/plan.h>
#include <discosphere/resample/pool_grid.h>
#include <discosphere/resample/separable_map.h>

#include <array>
#include <memory>

namespace discosphere::detail {

struct Window {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;

  // `Size` may be symbolic.
  template <class Size>
  Size count(const Size& extent) const {
    return (extent + 2 * padding - size) / stride + 1;
  }
  bool operator==(const Window& other) const = default;
};

// Along level, latitude and longitude.
using Extents = std::array<int64_t, 3>;

struct PoolSpec {
  int64_t dimensions;             // how many of the last axes are pooled
  std::array<Window, 3> windows;  // along level, latitude and longitude
  PoolGrid grid;

  // Each list has one number for all axes, or one per axis. An empty `stride` means the kernel's size.
  static PoolSpec of(int64_t dimensions, const std::vector<int64_t>& kernel_size,
                     const std::vector<int64_t>& stride, const std::vector<int64_t>& padding,
                     const PoolGrid& grid);
  // Null for any other grid.
  const Grid* healpix() const;
  // As the operator sees a field: HEALPix has its points down one column.
  Window window_along(size_t axis) const;

  static PoolSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const PoolSpec& other) const;
};

class PoolPlan : public Plan {
 public:
  explicit PoolPlan(const PoolSpec& of_spec) : Plan(of_spec.to_json()), spec(of_spec) {}

  // For an unpooled field of this size.
  const SeparableMap& map(const Extents& extents, bool adjoint) const;
  Grid pooled_grid(const Grid& input) const;

  const PoolSpec spec;
  Lazy<gpu::MapTables> gpu_tables;

 private:
  Memo<std::pair<Extents, bool>, SeparableMap> maps_;
};

std::shared_ptr<const PoolPlan> pool_plan(const PoolSpec& spec);
std::shared_ptr<const PoolPlan> pool_plan(std::string_view json);

bool same_pool_grid(const PoolGrid& first, const PoolGrid& second);

// Throws the error for a window that is larger than the field.
[[noreturn]] void refuse_window(const Window& window, size_t axis, const std::string& extent);

}  // namespace discosphere::detail
