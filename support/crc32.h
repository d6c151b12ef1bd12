#pragma once

#include <zlib.h>

#include <cstdint>
#include <string_view>

namespace discosphere::detail {

// Continues `crc`, which is 0 at the start. zlib would start again at the null pointer of an empty view.
inline uint32_t crc32(uint32_t crc, std::string_view bytes) {
  return bytes.empty() ? crc : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

}  // namespace discosphere::detail
