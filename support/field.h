// The plain views of tensors that kernels take.
#pragma once

#include <cstddef>
#include <cstdint>

namespace discosphere::detail {

enum class Element : uint8_t { Float32, Float64, BFloat16, Float16 };

constexpr int64_t bytes_of(Element element) {
  if (element == Element::Float64) return 8;
  return element == Element::Float32 ? 4 : 2;
}

constexpr int64_t bytes_of_sums(Element element) { return element == Element::Float64 ? 8 : 4; }

// Dense (batch, lat, lon, channels) memory, or for convolutions on regular grids also a plane per channel.
// Kernels sum Float64 in double and the rest in float.
template <class Byte>
struct BasicField {
  Byte* data = nullptr;
  Element element = Element::Float32;
  int64_t batch = 0;
  int64_t nlat = 0;
  int64_t nlon = 0;
  int64_t channels = 0;
  bool in_planes = false;  // (batch, channels, lat, lon)

  explicit operator bool() const { return data != nullptr; }

  Byte* at(int64_t sample, int64_t ring, int64_t point, int64_t channel = 0) const {
    const int64_t number = in_planes ? ((sample * channels + channel) * nlat + ring) * nlon + point
                                     : ((sample * nlat + ring) * nlon + point) * channels + channel;
    return data + number * bytes_of(element);
  }
  // An absent field stays absent.
  BasicField only(int64_t sample) const {
    return data ? BasicField{at(sample, 0, 0), element, 1, nlat, nlon, channels, in_planes} : *this;
  }
  int64_t point_bytes() const { return channels * bytes_of(element); }
};

using Field = BasicField<std::byte>;
using ConstField = BasicField<const std::byte>;

}  // namespace discosphere::detail
