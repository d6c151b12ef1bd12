// Rows of channels, widened with zeros to whole packs. Kernels can then load 16 bytes at a time, and cuBLAS
// can use its fast kernels, at widths such as 677 or 45.
#pragma once

#include <discosphere/gpu/gpu.h>

#include <ATen/core/Tensor.h>

namespace discosphere::detail::gpu {

// For `blocks` blocks of `width` channels of this type.
PaddedChannels padded_channels(int64_t blocks, int64_t width, at::ScalarType type);

// Whether a matrix is contiguous, starts at a pack's boundary, and has the padded width and this type.
bool is_padded(const at::Tensor& rows, const PaddedChannels& layout, at::ScalarType type);

// Only the padding is initialised.
at::Tensor empty_padded(int64_t rows, const PaddedChannels& layout, const at::TensorOptions& options);

// A view without the padding, as (rows, blocks, width). `rows` may have either width.
at::Tensor unpadded(const at::Tensor& rows, const PaddedChannels& layout);

// The matrix itself if it is padded already, and else a copy.
at::Tensor padded(const at::Tensor& rows, const PaddedChannels& layout, at::ScalarType type);

// Calls write(a padded matrix), and leaves its result in `rows`.
template <class Write>
void write_padded(const at::Tensor& rows, const PaddedChannels& layout, const Write& write) {
  const bool in_place = is_padded(rows, layout, rows.scalar_type());
  at::Tensor result = in_place ? rows : rows.new_empty({rows.size(0), layout.padded_size()});
  write(result);
  if (!in_place) unpadded(rows, layout).copy_(unpadded(result, layout));
}

// A dense, channels-last field as a matrix with a row for each point.
at::Tensor points_of(const at::Tensor& field);

}  // namespace discosphere::detail::gpu
