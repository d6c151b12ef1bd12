// Most kernels read and write channels-last memory. These give a layer's neighbours the layout they expect.
#pragma once

#include <discosphere/bridge/tensors.h>

#include <array>

namespace discosphere::detail {

// Whether axis 1 runs faster than one of those after it. Unlike is_contiguous, this also tells for a slice,
// and for a single channel.
bool has_channels_last(const at::Tensor& tensor);

// The tensor's own strides or, if it has gaps or repeats, those of a dense one in its format.
std::vector<c10::SymInt> dense_strides(const at::Tensor& tensor);
// Copies only if an axis with several entries changes its stride.
at::Tensor with_strides(const at::Tensor& tensor, c10::SymIntArrayRef strides);

// The same tensor, except that its gradient will have its layout. Some of PyTorch's backward kernels misread
// any other, and fused optimizers refuse one.
at::Tensor keeping_layout(const at::Tensor& tensor);
OptionalTensor keeping_layout(const OptionalTensor& tensor);

// `function` of each tensor. One that is listed twice gives the same result twice.
template <size_t N, class Function>
std::array<at::Tensor, N> map_distinct(const std::array<at::Tensor, N>& tensors, const Function& function) {
  std::array<at::Tensor, N> results;
  for (size_t i = 0; i < N; ++i) {
    size_t first = 0;
    while (!tensors[first].is_same(tensors[i])) ++first;
    results[i] = first < i ? results[first] : function(tensors[i]);
  }
  return results;
}

template <size_t N>
std::array<at::Tensor, N> keeping_layout(const std::array<at::Tensor, N>& tensors) {
  return map_distinct(tensors, [](const at::Tensor& tensor) { return keeping_layout(tensor); });
}

// Preserve is the input's format: channels last or contiguous.
bool asks_for_contiguous(at::MemoryFormat format, const at::Tensor& input);
// A kernel's output in the format that a layer was asked for.
at::Tensor laid_out(const at::Tensor& output, at::MemoryFormat format, const at::Tensor& input);

}  // namespace discosphere::detail
