// A wind's eastward and northward components jump at a pole, where east and north do. Its three Cartesian
// components are smooth everywhere, so filter, pool and resample those.
//
// All components have one shape, which ends in the grid's. x points to latitude 0 and longitude 0, and z to
// the north pole.
#pragma once

#include <discosphere/basis/grid.h>

#include <ATen/core/Tensor.h>

#include <tuple>

namespace discosphere {

// (x, y, z) of the wind with u to the east and v to the north.
std::tuple<at::Tensor, at::Tensor, at::Tensor> to_cartesian(const at::Tensor& u, const at::Tensor& v,
                                                            const Grid& grid);

// (u, v). The part that points up is dropped.
std::tuple<at::Tensor, at::Tensor> from_cartesian(const at::Tensor& x, const at::Tensor& y,
                                                  const at::Tensor& z, const Grid& grid);

}  // namespace discosphere
