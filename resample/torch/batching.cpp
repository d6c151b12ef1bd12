// Interpolation and pooling under vmap: the M inputs are a larger batch.
#include <discosphere/resample/torch/operators.h>

#include <discosphere/bridge/transforms.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

template <auto Operator, class... Options>
at::Tensor batched(const at::Tensor& input, Options... options) {
  const Vmap vmap;
  return vmap.maps(input) ? vmap.from_rows(Operator(vmap.in_rows(input), options...))
                          : Operator(input, options...);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("interpolate", c10::DispatchKey::FuncTorchBatched,
               batched<interpolate_operator, std::string_view, bool, bool>);
  library.impl("pool", c10::DispatchKey::FuncTorchBatched,
               batched<pool_operator, std::string_view, bool, c10::SymIntArrayRef>);
}

}  // namespace discosphere::detail
