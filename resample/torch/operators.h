// The registered operators of pooling and resampling.
#pragma once

#include <discosphere/bridge/tensors.h>

#include <c10/util/FunctionRef.h>

#include <array>
#include <string_view>

namespace discosphere::detail {

struct InterpolationPlan;

// The layers. They reshape their input for one of the two maps below.
at::Tensor resample_layer(const at::Tensor& input, std::string_view spec);
at::Tensor avg_pool_layer(const at::Tensor& input, std::string_view spec);

// resample_layer on a checked input. With `angles` false it is linear, whatever the mode.
at::Tensor resample_stack(const at::Tensor& stack, const InterpolationPlan& plan, bool angles);

// With `angles` false, and for the adjoint, the map is linear whatever the spec's mode.
at::Tensor interpolate_operator(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles);

// `extents` are the (lat, lon) or (level, lat, lon) of the unpooled field.
at::Tensor pool_operator(const at::Tensor& input, std::string_view spec, bool adjoint,
                         c10::SymIntArrayRef extents);

// The Meta kernels check the arguments and allocate the results; the others start by calling them.
at::Tensor interpolate_meta(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles);
at::Tensor pool_meta(const at::Tensor& input, std::string_view spec, bool adjoint,
                     c10::SymIntArrayRef extents);

// As (level, lat, lon).
std::array<int64_t, 3> pool_extents(c10::SymIntArrayRef extents);

// Runs a layer for (batch, channels, a grid's `axes`) on a stack with any leading axes, or none. It may be
// empty.
at::Tensor on_last_axes(const at::Tensor& stack, int64_t axes,
                        c10::function_ref<at::Tensor(const at::Tensor&)> layer);

}  // namespace discosphere::detail
