// A channels-last field is a matrix with a row per point, so a projection is one cuBLAS product.
#include <discosphere/attention/torch/project.h>

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/bridge/cuda/padding.h>
#include <discosphere/bridge/cuda/platform.h>

#include <ATen/ops/addmm.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/sum.h>
#include <torch/library.h>

namespace discosphere::detail::gpu {
namespace {

PaddedChannels layout_of(const at::Tensor& field) {
  return padded_channels(1, field.size(1), field.scalar_type());
}

at::Tensor padded_points(const at::Tensor& field) {
  return padded(points_of(as_field(field)), layout_of(field), field.scalar_type());
}

// The rows of a weight or a bias that belong to one output, padded along every axis.
at::Tensor padded_part(const at::Tensor& parameter, int64_t first, const PaddedChannels& output) {
  const at::Tensor part = parameter.narrow(0, first, output.width);
  if (part.dim() == 1) return padded(part.unsqueeze(0), output, part.scalar_type())[0];
  const at::Tensor rows = padded(part, layout_of(part), part.scalar_type());
  const int64_t missing = output.padded_width - output.width;
  return missing > 0 ? at::constant_pad_nd(rows, {0, 0, 0, missing}) : rows;
}

std::vector<at::Tensor> project_gpu(const at::Tensor& input, const at::Tensor& weight,
                                    const OptionalTensor& bias, c10::SymIntArrayRef widths) {
  std::vector<at::Tensor> outputs = project_meta(input, weight, bias, widths);
  const Call call(input);
  const at::Tensor points = padded_points(input);
  int64_t first = 0;
  for (const at::Tensor& output : outputs) {
    const PaddedChannels layout = layout_of(output);
    const at::Tensor matrix = padded_part(weight, first, layout).t();
    write_padded(points_of(output), layout, [&](at::Tensor& result) {
      if (present(bias)) {
        at::addmm_out(result, padded_part(*bias, first, layout), points, matrix);
      } else {
        at::mm_out(result, points, matrix);
      }
    });
    first += layout.width;
  }
  return outputs;
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> project_backward_gpu(at::TensorList grads,
                                                                    const at::Tensor& input,
                                                                    const at::Tensor& weight, bool for_input,
                                                                    bool for_parameters) {
  const auto results = project_backward_meta(grads, input, weight, for_input, for_parameters);
  const Call call(input);
  const at::Tensor points = for_parameters ? padded_points(input) : at::Tensor();
  const auto add_up = [&](const at::Tensor& of_points) {
    int64_t first = 0;
    for (const at::Tensor& field : grads) {
      const PaddedChannels layout = layout_of(field);
      const at::Tensor grad = padded_points(field);
      // With a factor of 0, what the result held is not read.
      if (for_input) of_points.addmm_(grad, padded_part(weight, first, layout), first == 0 ? 0 : 1);
      if (for_parameters) {
        const at::Tensor sums =
            at::empty({1, grad.size(1), points.size(1)}, grad.options().dtype(sum_type(grad.scalar_type())));
        multiply(grad.t().unsqueeze(0), points.unsqueeze(0), sums);
        std::get<1>(results)
            .narrow(0, first, layout.width)
            .copy_(sums[0].narrow(0, 0, layout.width).narrow(1, 0, input.size(1)));
        at::Tensor of_bias = std::get<2>(results).narrow(0, first, layout.width);
        at::sum_out(of_bias, grad.narrow(1, 0, layout.width), 0);
      }
      first += layout.width;
    }
  };
  if (for_input) {
    write_padded(points_of(std::get<0>(results)), layout_of(input), add_up);
  } else {
    add_up({});
  }
  return results;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(discosphere, library) {
  library.impl("project", dispatch_key(), project_gpu);
  library.impl("project_backward", dispatch_key(), project_backward_gpu);
}

}  // namespace discosphere::detail::gpu
