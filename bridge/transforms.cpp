#include <discosphere/bridge/transforms.h>

#include <ATen/functorch/PlumbingHelper.h>
#include <ATen/functorch/TensorWrapper.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include <algorithm>

namespace discosphere::detail {

namespace functorch = at::functorch;

bool in_transform() { return functorch::maybeCurrentDynamicLayer().has_value(); }

bool in_trace() {
  return c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::PROXY).has_value();
}

bool is_wrapped(const at::Tensor& tensor) { return unwrapped_once(tensor).defined(); }

bool is_mapped(const at::Tensor& tensor) { return unwrapped(tensor).dim() > tensor.dim(); }

at::Tensor unwrapped_once(const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  if (const auto* const mapped = functorch::maybeGetBatchedImpl(tensor)) return mapped->value();
  const auto* const recorded = functorch::maybeGetTensorWrapper(tensor);
  return recorded != nullptr ? recorded->value() : at::Tensor();
}

at::Tensor unwrapped(const at::Tensor& tensor) {
  if (const auto* const mapped = functorch::maybeGetBatchedImpl(tensor))
    return unwrapped(mapped->value().movedim(mapped->bdim(), 0));
  return is_wrapped(tensor) ? unwrapped(unwrapped_once(tensor)) : tensor;
}

bool is_known_to_have_any(const at::Tensor& flags) {
  const at::Tensor plain = unwrapped(flags);
  return has_values(plain) && plain.any().item<bool>();
}

Vmap::Vmap() {
  const std::optional<functorch::DynamicLayer> layer = functorch::maybeCurrentDynamicLayer();
  TORCH_CHECK(layer, "a tensor has escaped from torch.vmap; return it from the mapped function instead");
  level_ = layer->layerId();
  size_ = layer->batchSize();
}

bool Vmap::maps(at::TensorList tensors) const {
  return std::ranges::any_of(tensors, [&](const at::Tensor& tensor) {
    return tensor.defined() && functorch::isBatchedAtLevel(tensor, level_);
  });
}

at::Tensor Vmap::stacked(const at::Tensor& tensor) const {
  if (!tensor.defined()) return {};
  const auto [inner, axis] = functorch::unwrapTensorAtLevel(tensor, level_);
  if (axis) return *axis == 0 ? inner : inner.movedim(*axis, 0);
  std::vector<c10::SymInt> shape = inner.sym_sizes().vec();
  shape.insert(shape.begin(), size_);
  return inner.expand_symint(shape);
}

at::Tensor Vmap::from_stacked(const at::Tensor& stack) const {
  return functorch::makeBatched(stack, 0, level_);
}

// Where two axes cannot merge in a view, the copy is channels last, so that no kernel copies it again.
at::Tensor Vmap::in_rows(const at::Tensor& tensor) const {
  if (!tensor.defined()) return {};
  const at::Tensor stack = stacked(tensor);
  return tensor.dim() < 4 ? stack.flatten(0, 1) : stack.movedim(2, -1).flatten(0, 1).movedim(-1, 1);
}

at::Tensor Vmap::in_channels(const at::Tensor& field) const {
  if (!field.defined()) return {};
  TORCH_CHECK(field.dim() == 4, "a field has shape ", field.sym_sizes(),
              " inside torch.vmap; expected (batch, channels, lat, lon)");
  return stacked(field).permute({1, 3, 4, 0, 2}).flatten(3).permute({0, 3, 1, 2});
}

at::Tensor Vmap::from_rows(const at::Tensor& tensor) const { return from_axis(tensor, 0); }
at::Tensor Vmap::from_channels(const at::Tensor& field) const { return from_axis(field, 1); }

at::Tensor Vmap::from_axis(const at::Tensor& tensor, int64_t axis) const {
  TORCH_CHECK(size_ > 0, "torch.vmap maps over an empty axis; expected at least one entry");
  return functorch::makeBatched(tensor.unflatten_symint(axis, {size_, tensor.sym_size(axis) / size_}), axis,
                                level_);
}

}  // namespace discosphere::detail
