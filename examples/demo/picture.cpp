#include "picture.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>
#include <png.h>

namespace {

// Adds an axis of red, green and blue.
at::Tensor colored(const at::Tensor& values) {
  const at::Tensor stops =
      at::tensor({20, 50, 120, 90, 160, 210, 247, 247, 243, 235, 135, 90, 130, 15, 35}, at::kFloat)
          .view({5, 3});
  const at::Tensor position = values.nan_to_num().clamp(-1, 1).add(1).mul(2).unsqueeze(-1);
  const at::Tensor tents = position.sub(at::tensor({0, 1, 2, 3, 4}, at::kFloat)).abs().neg().add(1).relu();
  return tents.matmul(stops);
}

}  // namespace

void write_panels(const std::string& path, const at::Tensor& fields) {
  const int64_t zoom = std::max<int64_t>(480 / std::max(fields.size(2), fields.size(3)), 1);
  const at::Tensor panels = colored(fields).repeat_interleave(zoom, 2).repeat_interleave(zoom, 3);
  const at::Tensor framed = at::constant_pad_nd(panels, {0, 0, 4, 4, 4, 4}, 255);
  const at::Tensor pixels =  // (height, width, 3)
      framed.permute({0, 2, 1, 3, 4}).flatten(2, 3).flatten(0, 1).to(at::kByte).contiguous();

  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.format = PNG_FORMAT_RGB;
  image.height = pixels.size(0);
  image.width = pixels.size(1);
  if (png_image_write_to_file(&image, path.c_str(), 0, pixels.const_data_ptr(), 0, nullptr) == 0)
    throw std::runtime_error("cannot write " + path + "; give --output a path in a writable folder");
}
