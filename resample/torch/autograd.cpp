// The derivative of a linear map is its adjoint, whose own adjoint is the map again. Whole turns added to
// angles are constant almost everywhere, so interpolating angles has the linear map's derivative.
#include <discosphere/resample/torch/operators.h>

#include <discosphere/bridge/memory_layout.h>

#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

namespace discosphere::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct SphericalInterpolate : torch::autograd::Function<SphericalInterpolate> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, std::string_view spec,
                            bool adjoint, bool angles) {
    context->saved_data["spec"] = std::string(spec);
    context->saved_data["adjoint"] = adjoint;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return interpolate_operator(input, spec, adjoint, angles);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    auto& saved = context->saved_data;
    return {interpolate_operator(grads[0], saved["spec"].toStringRef(), !saved["adjoint"].toBool(),
                                 /*angles=*/false),
            {},
            {},
            {}};
  }
};

struct SphericalPool : torch::autograd::Function<SphericalPool> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& input, std::string_view spec,
                            bool adjoint, c10::SymIntArrayRef extents) {
    context->saved_data["spec"] = std::string(spec);
    context->saved_data["adjoint"] = adjoint;
    context->saved_data["extents"] = extents;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return pool_operator(input, spec, adjoint, extents);
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    auto& saved = context->saved_data;
    return {pool_operator(grads[0], saved["spec"].toStringRef(), !saved["adjoint"].toBool(),
                          saved["extents"].toSymIntVector()),
            {},
            {},
            {}};
  }
};

at::Tensor interpolate_autograd(const at::Tensor& input, std::string_view spec, bool adjoint, bool angles) {
  return SphericalInterpolate::apply(keeping_layout(input), spec, adjoint, angles);
}

at::Tensor pool_autograd(const at::Tensor& input, std::string_view spec, bool adjoint,
                         c10::SymIntArrayRef extents) {
  return SphericalPool::apply(keeping_layout(input), spec, adjoint, extents);
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, Autograd, library) {
  library.impl("interpolate", interpolate_autograd);
  library.impl("pool", pool_autograd);
}

}  // namespace discosphere::detail
