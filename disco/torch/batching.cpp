// Convolution under vmap. With one weight, the M inputs are a larger batch. With M weights, they are M times
// as many groups.
#include <discosphere/disco/torch/operators.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/transforms.h>
#include <discosphere/disco/plan.h>

#include <torch/library.h>

namespace discosphere::detail {
namespace {

int64_t all_groups(const Vmap& vmap, int64_t groups) {
  return vmap.size().guard_int(__FILE__, __LINE__) * groups;
}

void check_table(const Vmap& vmap, const OptionalTensor& table) {
  TORCH_CHECK(!vmap.maps(or_undefined(table)), "table is mapped by torch.vmap; expected the layer's own");
}

at::Tensor conv_batched(const at::Tensor& input, const at::Tensor& weight, const OptionalTensor& bias,
                        std::string_view spec, const OptionalTensor& table, int64_t groups,
                        std::string_view algorithm, bool contiguous) {
  // Before the axes merge, so that an error shows the shape that the caller passed.
  const auto grid = plan_of_json<ConvPlan>(spec)->spec.in();
  check_field(input, "input", grid.nlat, grid.nlon);
  const Vmap vmap;
  check_table(vmap, table);
  if (!vmap.maps({weight, or_undefined(bias)})) {
    if (!vmap.maps(input))
      return conv_operator(input, weight, bias, spec, table, groups, algorithm, contiguous);
    return vmap.from_rows(
        conv_operator(vmap.in_rows(input), weight, bias, spec, table, groups, algorithm, contiguous));
  }
  // Weights that all read the same channels are just more output channels, which share the stencil's work.
  const bool shared = groups == 1 && !vmap.maps(input);
  return vmap.from_channels(conv_operator(shared ? input : vmap.in_channels(input), vmap.in_rows(weight),
                                          if_defined(vmap.in_rows(or_undefined(bias))), spec, table,
                                          shared ? 1 : all_groups(vmap, groups), algorithm, contiguous));
}

std::tuple<at::Tensor, at::Tensor> conv_backward_batched(const at::Tensor& grad_output,
                                                         const OptionalTensor& input,
                                                         const OptionalTensor& weight, std::string_view spec,
                                                         const OptionalTensor& table, int64_t groups,
                                                         std::string_view algorithm, bool contiguous) {
  const Vmap vmap;
  check_table(vmap, table);
  if (!vmap.maps({grad_output, or_undefined(input), or_undefined(weight)}))
    return conv_backward_operator(grad_output, input, weight, spec, table, groups, algorithm, contiguous);
  if (!present(input) && present(weight) && !vmap.maps(*weight)) {
    const auto [of_input, empty] = conv_backward_operator(vmap.in_rows(grad_output), input, weight, spec,
                                                          table, groups, algorithm, contiguous);
    return {vmap.from_rows(of_input), empty};
  }
  // A batch would add up the weight's gradients, and each entry of the map needs its own.
  const auto [of_input, of_weight] =
      conv_backward_operator(vmap.in_channels(grad_output), if_defined(vmap.in_channels(or_undefined(input))),
                             if_defined(vmap.in_rows(or_undefined(weight))), spec, table,
                             all_groups(vmap, groups), algorithm, contiguous);
  return {present(weight) ? vmap.from_channels(of_input) : of_input,
          present(input) ? vmap.from_rows(of_weight) : of_weight};
}

}  // namespace

TORCH_LIBRARY_IMPL(discosphere, FuncTorchBatched, library) {
  library.impl("disco_conv", conv_batched);
  library.impl("disco_conv_backward", conv_backward_batched);
}

}  // namespace discosphere::detail
