#include <discosphere/bridge/masks.h>

#include <discosphere/bridge/cuda/platform.h>

#include <ATen/ops/where.h>
#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

at::Tensor hide_gpu(const at::Tensor& input, const at::Tensor& mask) {
  at::Tensor output = hide_meta(input, mask);
  return at::where_out(output, mask, input, input.new_zeros({}));
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) { library.impl("hide", dispatch_key(), hide_gpu); }

}  // namespace discosphere::detail::gpu
