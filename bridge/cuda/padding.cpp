#include <discosphere/bridge/cuda/padding.h>

#include <discosphere/support/integer.h>

#include <ATen/ops/empty.h>

namespace discosphere::detail::gpu {

PaddedChannels padded_channels(int64_t blocks, int64_t width, at::ScalarType type) {
  return {blocks, width, round_up(width, kPackBytes / static_cast<int64_t>(at::elementSize(type)))};
}

bool is_padded(const at::Tensor& rows, const PaddedChannels& layout, at::ScalarType type) {
  return rows.size(1) == layout.padded_size() && rows.scalar_type() == type && rows.is_contiguous() &&
         reinterpret_cast<uintptr_t>(rows.const_data_ptr()) % kPackBytes == 0;
}

at::Tensor empty_padded(int64_t rows, const PaddedChannels& layout, const at::TensorOptions& options) {
  const at::Tensor blocks = at::empty({rows, layout.blocks, layout.padded_width}, options);
  if (layout.padded_width > layout.width) blocks.slice(2, layout.width).zero_();
  return blocks.flatten(1);
}

at::Tensor unpadded(const at::Tensor& rows, const PaddedChannels& layout) {
  return rows.unflatten(1, {layout.blocks, rows.size(1) / layout.blocks}).narrow(2, 0, layout.width);
}

at::Tensor padded(const at::Tensor& rows, const PaddedChannels& layout, at::ScalarType type) {
  if (is_padded(rows, layout, type)) return rows;
  at::Tensor copy = empty_padded(rows.size(0), layout, rows.options().dtype(type));
  unpadded(copy, layout).copy_(unpadded(rows, layout));
  return copy;
}

at::Tensor points_of(const at::Tensor& field) {
  return field.as_strided({field.numel() / field.size(1), field.size(1)}, {field.size(1), 1});
}

}  // namespace discosphere::detail::gpu
