#include <discosphere/bridge/memory_layout.h>

#include <torch/csrc/autograd/custom_function.h>

#include <algorithm>

namespace discosphere::detail {
namespace {

// Whether axis 1 runs faster than one of those after it. Unlike is_contiguous, this also tells for a slice,
// and for a single channel.
bool has_channels_last(const at::Tensor& tensor) {
  const c10::SymIntArrayRef strides = tensor.sym_strides();
  return strides.size() > 2 && strides[1] > 0 &&
         std::ranges::any_of(strides.slice(2), [&](const c10::SymInt& other) { return strides[1] < other; });
}

// The tensor's own strides or, if it has gaps or repeats, those of a dense one in its format.
std::vector<c10::SymInt> dense_strides(const at::Tensor& tensor) {
  if (tensor.is_non_overlapping_and_dense()) return tensor.sym_strides().vec();
  std::vector<c10::SymInt> strides(tensor.dim());
  c10::SymInt step = 1;
  const auto place = [&](int64_t axis) { strides[axis] = std::exchange(step, step * tensor.sym_size(axis)); };
  const bool channels_last = has_channels_last(tensor);
  if (channels_last) place(1);
  for (int64_t axis = tensor.dim() - 1; axis >= 0; --axis) {
    if (axis != 1 || !channels_last) place(axis);
  }
  return strides;
}

// Copies only if an axis with several entries changes its stride.
at::Tensor with_strides(const at::Tensor& tensor, c10::SymIntArrayRef strides) {
  if (tensor.sym_strides() == strides) return tensor;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.sym_size(axis) != 1 && tensor.sym_stride(axis) != strides[axis])
      return copy_field(tensor, tensor.new_empty_strided_symint(tensor.sym_sizes(), strides));
  }
  const at::Tensor view = tensor.as_strided_symint(tensor.sym_sizes(), strides);
  // A view keeps its base alive, and autograd adds gradients in place only to memory with one owner.
  return at::GradMode::is_enabled() || !has_values(view) ? view : view.variable_data();
}

struct KeepLayout : torch::autograd::Function<KeepLayout> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& tensor) {
    context->saved_data["strides"] = c10::SymIntArrayRef(dense_strides(tensor));
    context->set_materialize_grads(false);
    return tensor;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& grads) {
    if (!grads[0].defined()) return grads;
    return {with_strides(grads[0], context->saved_data["strides"].toSymIntVector())};
  }
};

}  // namespace

at::Tensor keeping_layout(const at::Tensor& tensor) {
  const bool gets_gradient = tensor.defined() && tensor.requires_grad() && at::GradMode::is_enabled();
  return gets_gradient && tensor.layout() == at::kStrided ? KeepLayout::apply(tensor) : tensor;
}

OptionalTensor keeping_layout(const OptionalTensor& tensor) {
  return tensor ? OptionalTensor(keeping_layout(*tensor)) : std::nullopt;
}

// Python's Layer._laid_out is the same, in a form that torch.compile can trace.
at::Tensor laid_out(const at::Tensor& output, at::MemoryFormat format, const at::Tensor& input) {
  const bool preserves = format == at::MemoryFormat::Preserve;
  if (preserves && has_channels_last(input)) {
    return has_channels_last(output) ? output : output.movedim(1, -1).contiguous().movedim(-1, 1);
  }
  if (!preserves && format != at::MemoryFormat::Contiguous) return output;
  // With one channel both formats are contiguous; only the strides tell the next layer which it is.
  return output.contiguous().to(output.options(), false, false, at::MemoryFormat::Contiguous);
}

}  // namespace discosphere::detail
