#include <discosphere/bridge/memory_layout.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/transforms.h>

#include <algorithm>

namespace discosphere::detail {

bool has_channels_last(const at::Tensor& tensor) {
  const c10::SymIntArrayRef strides = tensor.sym_strides();
  return strides.size() > 2 && strides[1] > 0 &&
         std::ranges::any_of(strides.slice(2), [&](const c10::SymInt& other) { return strides[1] < other; });
}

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

at::Tensor with_strides(const at::Tensor& tensor, c10::SymIntArrayRef strides) {
  if (tensor.sym_strides() == strides) return tensor;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.sym_size(axis) != 1 && tensor.sym_stride(axis) != strides[axis])
      return copy_field(tensor, tensor.new_empty_strided_symint(tensor.sym_sizes(), strides));
  }
  // vmap refuses most strided views, and its kernels never see these strides.
  if (is_mapped(tensor)) return tensor;
  const at::Tensor view = tensor.as_strided_symint(tensor.sym_sizes(), strides);
  // A view keeps its base alive, and autograd adds gradients in place only to memory with one owner.
  return at::GradMode::is_enabled() || !has_values(view) || has_tangent(view) ? view : view.variable_data();
}

// Every step gives its gradients their inputs' strides, so one that does nothing else is enough.
at::Tensor keeping_layout(const at::Tensor& tensor) {
  const bool may_get_gradient = needs_gradient(tensor) || (at::GradMode::is_enabled() && is_wrapped(tensor));
  if (!may_get_gradient || tensor.layout() != at::kStrided) return tensor;
  at::Tensor alias = tensor.alias();
  adjust_gradient("KeepLayoutBackward", {alias}, [](const Backward& call) { return call.grads; });
  return alias;
}

OptionalTensor keeping_layout(const OptionalTensor& tensor) {
  return tensor ? OptionalTensor(keeping_layout(*tensor)) : std::nullopt;
}

// Python's Layer has the same two, in a form that torch.compile can trace.
bool asks_for_contiguous(at::MemoryFormat format, const at::Tensor& input) {
  return format == at::MemoryFormat::Preserve ? !has_channels_last(input)
                                              : format == at::MemoryFormat::Contiguous;
}

at::Tensor laid_out(const at::Tensor& output, at::MemoryFormat format, const at::Tensor& input) {
  if (!asks_for_contiguous(format, input)) {
    if (format != at::MemoryFormat::Preserve || has_channels_last(output)) return output;
    return output.movedim(1, -1).contiguous().movedim(-1, 1);
  }
  // With one channel both formats are contiguous; only the strides tell the next layer which it is.
  return output.contiguous().to(output.options(), /*non_blocking=*/false, /*copy=*/false,
                                at::MemoryFormat::Contiguous);
}

}  // namespace discosphere::detail
