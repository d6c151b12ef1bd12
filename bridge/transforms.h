// Tensors under torch.func. Each nested transform wraps them once more, and vmap's wrapper hides one axis of
// the tensor inside: the mapped axis, of length M.
#pragma once

#include <discosphere/bridge/tensors.h>

namespace discosphere::detail {

// Whether this thread is inside a transform.
bool in_transform();
// Whether make_fx is recording. func.linearize keeps a trace's tensors as constants, and would repeat a write
// to one at every call.
bool in_trace();
// By any transform, and by a vmap.
bool is_wrapped(const at::Tensor& tensor);
bool is_mapped(const at::Tensor& tensor);

// What the outermost wrapper holds; undefined if there is none.
at::Tensor unwrapped_once(const at::Tensor& tensor);

// The plain tensor, with all mapped axes in front. For reading values: no derivative passes through.
at::Tensor unwrapped(const at::Tensor& tensor);

// Whether any entry is true, anywhere in the maps. False in a trace, which has no values.
bool is_known_to_have_any(const at::Tensor& flags);

// The vmap that a batching rule serves. While this lives, operators see only the transforms around that one.
// Absent tensors stay absent. One that is not mapped is repeated M times.
class Vmap {
 public:
  Vmap();

  const c10::SymInt& size() const { return size_; }
  bool maps(at::TensorList tensors) const;

  // (M, ...), and back.
  at::Tensor stacked(const at::Tensor& tensor) const;
  at::Tensor from_stacked(const at::Tensor& stack) const;

  // (M · rows, ...), and back. A field's rows are its samples, and a weight's are its output channels.
  at::Tensor in_rows(const at::Tensor& tensor) const;
  at::Tensor from_rows(const at::Tensor& tensor) const;

  // (batch, M · channels, lat, lon), and back.
  at::Tensor in_channels(const at::Tensor& field) const;
  at::Tensor from_channels(const at::Tensor& field) const;

 private:
  at::Tensor from_axis(const at::Tensor& tensor, int64_t axis) const;

  c10::impl::ExcludeDispatchKeyGuard below_{c10::DispatchKey::FuncTorchBatched};
  int64_t level_;
  c10::SymInt size_;
};

// A layer's operator is registered for this key too. It then falls apart into its steps before any transform
// sees it, so that each step meets them all, and autocast, as it does when a C++ module calls it.
inline constexpr c10::DispatchKey kBeforeTransforms = c10::DispatchKey::FuncTorchDynamicLayerFrontMode;

}  // namespace discosphere::detail
