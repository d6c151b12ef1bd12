// A channels-last field is a matrix with a row per point, so a projection is one cuBLAS product.
#include <discosphere/attention/project.h>

#include <discosphere/runtime/cuda/call.h>
#include <discosphere/runtime/cuda/platform.h>

#include <ATen/ops/addmm.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>
#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

// A view, if the field is dense and channels last.
at::Tensor points_of(const at::Tensor& field) {
  return as_field(field).as_strided({field.numel() / field.size(1), field.size(1)}, {field.size(1), 1});
}

std::vector<at::Tensor> project_gpu(const at::Tensor& input, const at::Tensor& weight,
                                    const OptionalTensor& bias, c10::SymIntArrayRef widths) {
  std::vector<at::Tensor> outputs = project_meta(input, weight, bias, widths);
  const Call call(input);
  const at::Tensor points = points_of(input);
  int64_t first = 0;
  for (const at::Tensor& output : outputs) {
    const int64_t width = output.size(1);
    at::Tensor result = points_of(output);
    if (present(bias)) {
      at::addmm_out(result, bias->narrow(0, first, width), points, weight.narrow(0, first, width).t());
    } else {
      at::mm_out(result, points, weight.narrow(0, first, width).t());
    }
    first += width;
  }
  return outputs;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> project_backward_gpu(at::TensorList grads,
                                                                    const at::Tensor& input,
                                                                    const at::Tensor& weight, bool for_input,
                                                                    bool for_parameters) {
  const auto [grad_input, grad_weight, grad_bias] =
      project_backward_meta(grads, input, weight, for_input, for_parameters);
  const Call call(input);
  const at::Tensor points = for_parameters ? points_of(input) : at::Tensor();
  int64_t first = 0;
  for (const at::Tensor& field : grads) {
    const at::Tensor grad = points_of(field);
    const int64_t width = field.size(1);
    // With a factor of 0, what the result held is not read.
    if (for_input) points_of(grad_input).addmm_(grad, weight.narrow(0, first, width), first == 0 ? 0 : 1);
    if (for_parameters) {
      at::Tensor of_weight = grad_weight.narrow(0, first, width);
      at::Tensor of_bias = grad_bias.narrow(0, first, width);
      if (grad.scalar_type() == sum_type(grad.scalar_type())) {
        at::mm_out(of_weight, grad.t(), points);
      } else {
        of_weight.copy_(product_in_float32(grad.t().unsqueeze(0), points.unsqueeze(0))[0]);
      }
      at::sum_out(of_bias, grad, 0);
    }
    first += width;
  }
  return {grad_input, grad_weight, grad_bias};
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("project", dispatch_key(), project_gpu);
  library.impl("project_backward", dispatch_key(), project_backward_gpu);
}

}  // namespace discosphere::detail::gpu
