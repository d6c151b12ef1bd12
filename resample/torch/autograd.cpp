// A linear map is its own tangent. Its gradient is its adjoint, whose own adjoint is the map again. Whole
// turns added to angles are constant almost everywhere, so interpolating angles has the linear map's
// derivatives.
#include <discosphere/resample/torch/operators.h>

#include <discosphere/bridge/derivatives.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

at::Tensor interpolate_autograd(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles) {
  at::Tensor output = below_autograd([&] { return interpolate_operator(input, spec, adjoint, angles); });
  if (needs_gradient(input)) {
    set_backward({"InterpolateS2Backward", {input}, {output}, {}, {spec, adjoint}},
                 [spec = std::string(spec), adjoint](const Backward& call) -> Tensors {
                   return {interpolate_operator(call.grads.front(), spec, !adjoint, /*angles=*/false)};
                 });
  }
  if (has_tangent(input))
    set_tangent(output, interpolate_operator(dual_of(input).tangent, spec, adjoint, /*angles=*/false));
  return output;
}

at::Tensor pool_autograd(const at::Tensor& input, std::string_view spec, bool adjoint,
                         c10::SymIntArrayRef extents) {
  at::Tensor output = below_autograd([&] { return pool_operator(input, spec, adjoint, extents); });
  if (needs_gradient(input)) {
    set_backward(
        {"PoolS2Backward", {input}, {output}, {}, {spec, adjoint, extents}},
        [spec = std::string(spec), adjoint, extents = extents.vec()](const Backward& call) -> Tensors {
          return {pool_operator(call.grads.front(), spec, !adjoint, extents)};
        });
  }
  if (has_tangent(input)) set_tangent(output, pool_operator(dual_of(input).tangent, spec, adjoint, extents));
  return output;
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, Autograd, library) {
  library.impl("interpolate", interpolate_autograd);
  library.impl("pool", pool_autograd);
}

}  // namespace discosphere::detail
