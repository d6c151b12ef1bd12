// Average pooling over windows of level, latitude and longitude.
#pragma once

#include <discosphere/resample/pool_grid.h>
#include <discosphere/resample/separable_map.h>
#include <discosphere/support/attachments.h>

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
};

inline constexpr std::array<const char*, 3> kAxisNames{"levels", "rings", "longitudes"};

struct Pooling {
  int64_t dimensions;             // how many of the last axes are pooled
  std::array<Window, 3> windows;  // along level, latitude and longitude
  PoolGrid grid;

  std::unique_ptr<Attachments> attachments = std::make_unique<Attachments>();  // tables on GPUs

  static constexpr size_t bytes() { return sizeof(Pooling); }

  // For a field with these extents along level, latitude and longitude.
  SeparableMap map(const std::array<int64_t, 3>& extents) const;
  Grid pooled_grid(const Grid& input) const;
};

// Each list has one number for all axes, or one per axis. An empty `stride` means the kernel's size.
std::string pooling_spec(int64_t dimensions, const std::vector<int64_t>& kernel_size,
                         const std::vector<int64_t>& stride, const std::vector<int64_t>& padding,
                         const PoolGrid& grid);
std::shared_ptr<const Pooling> shared_pooling(std::string_view spec);

// Throws the error for a window that is larger than the field.
[[noreturn]] void refuse_window(const Window& window, size_t axis, const std::string& extent);

}  // namespace discosphere::detail
