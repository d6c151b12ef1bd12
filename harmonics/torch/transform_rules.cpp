// A transform is linear, and so its own tangent. PyTorch's gradient of a complex number is that of its two
// parts, so a gradient is the adjoint of the real map. Under vmap the M inputs are a larger batch.
#include <discosphere/harmonics/torch/operators.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/bridge/transforms.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

at::Tensor harmonics_autograd(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous) {
  at::Tensor output = below_autograd([&] { return harmonics_operator(input, spec, adjoint, contiguous); });
  if (needs_gradient(input)) {
    const bool in_planes = !has_channels_last(input);
    const at::ScalarType type = input.scalar_type();
    set_backward({"SHTBackward", {input}, {output}, {}, {spec, adjoint, in_planes, type}},
                 [spec = std::string(spec), adjoint, in_planes, type](const Backward& call) -> Tensors {
                   return {harmonics_operator(call.grads.front(), spec, !adjoint, in_planes).to(type)};
                 });
  }
  if (has_tangent(input))
    set_tangent(output, harmonics_operator(dual_of(input).tangent, spec, adjoint, contiguous));
  return output;
}

at::Tensor harmonics_batched(const at::Tensor& input, std::string_view spec, bool adjoint, bool contiguous) {
  const Vmap vmap;
  if (!vmap.maps(input)) return harmonics_operator(input, spec, adjoint, contiguous);
  return vmap.from_rows(harmonics_operator(vmap.stacked(input).flatten(0, 1), spec, adjoint, contiguous));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("harmonics", c10::DispatchKey::Autograd, harmonics_autograd);
  library.impl("harmonics", c10::DispatchKey::FuncTorchBatched, harmonics_batched);
}

}  // namespace discosphere::detail
