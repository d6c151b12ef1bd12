#pragma once

#include <discosphere/basis/grid.h>

#include <torch/types.h>

namespace bench {

inline at::Tensor field(int64_t batch, int64_t channels, const discosphere::Grid& grid) {
  return torch::randn({batch, grid.nlat(), grid.nlon(), channels}).permute({0, 3, 1, 2});
}

}  // namespace bench
