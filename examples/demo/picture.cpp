// A PNG may store its pixels uncompressed, which spares the demo a dependency on zlib.
#include "picture.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>

#include <fstream>

namespace {

std::string big_endian(uint32_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16), static_cast<char>(value >> 8),
          static_cast<char>(value)};
}

std::string chunk(const std::string& type, const std::string& data) {
  uint32_t crc = ~0U;
  for (const char byte : type + data) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0xedb88320 : 0);
  }
  return big_endian(data.size()) + type + data + big_endian(~crc);
}

std::string zlib_stream(const std::string& data) {
  std::string stream = "\x78\x01";
  for (size_t start = 0; start < data.size(); start += 0xffff) {
    const size_t size = std::min<size_t>(0xffff, data.size() - start);
    for (const size_t byte :
         {start + size == data.size() ? size_t{1} : 0, size, size >> 8, ~size, ~size >> 8}) {
      stream += static_cast<char>(byte);
    }
    stream.append(data, start, size);
  }
  uint32_t low = 1;  // Adler-32
  uint32_t high = 0;
  for (const char byte : data) {
    low = (low + static_cast<uint8_t>(byte)) % 65521;
    high = (high + low) % 65521;
  }
  return stream + big_endian(high << 16 | low);
}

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
  const at::Tensor pixels = framed.permute({0, 2, 1, 3, 4}).flatten(2).flatten(0, 1).to(at::kByte);
  const at::Tensor lines = at::constant_pad_nd(pixels, {1, 0}).contiguous();  // each starts with "no filter"

  const std::string eight_bit_rgb{8, 2, 0, 0, 0};
  std::ofstream file(path, std::ios::binary);
  file << "\x89PNG\r\n\x1a\n"
       << chunk("IHDR", big_endian(pixels.size(1) / 3) + big_endian(pixels.size(0)) + eight_bit_rgb)
       << chunk("IDAT", zlib_stream({static_cast<const char*>(lines.const_data_ptr()), lines.nbytes()}))
       << chunk("IEND", "") << std::flush;
  if (!file) throw std::runtime_error("cannot write " + path + "; give --output a path in a writable folder");
}
