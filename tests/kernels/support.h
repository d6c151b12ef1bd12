// Buffers and threads for testing kernels without LibTorch.
#pragma once

#include "../support/bfloat16.h"
#include "../support/conv_plans.h"
#include "../support/expect.h"
#include "../support/oracle.h"

#include <discosphere/disco/plan.h>
#include <discosphere/support/field.h>
#include <discosphere/support/half.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <thread>

namespace support {

namespace ds = discosphere;
using ds::Grid;
using ds::detail::ConvPlan;
using ds::detail::Element;

inline constexpr std::array kElements{Element::Float32, Element::Float64, Element::BFloat16,
                                      Element::Float16};

// For a result rounded once to the element type, after sums in float or double.
inline double tolerance_of(Element element) {
  if (element == Element::Float64) return 1e-12;
  if (element == Element::Float32) return 2e-6;
  return element == Element::BFloat16 ? 0x1p-8 : 0x1p-11;
}

inline Element sums_of(Element element) { return element == Element::Float64 ? element : Element::Float32; }

inline ds::detail::Executor threads(int64_t workers) {
  return {workers, [workers](int64_t count, const ds::detail::Executor::Task& task) {
            std::vector<std::jthread> pool;
            for (int64_t worker = 0; worker < workers; ++worker) {
              pool.emplace_back([&, worker] {
                for (int64_t i = count - 1 - worker; i >= 0; i -= workers) task(i);
              });
            }
          }};
}

// A field that starts as NaN, off any vector boundary, with canaries before it. After it come canaries too,
// or under AddressSanitizer the end of the allocation.
class Buffer {
 public:
  Buffer(Element element, int64_t batch, int64_t nlat, int64_t nlon, int64_t channels, bool in_planes = false)
      : size_(batch * nlat * nlon * channels),
        width_(bytes_of(element)),
        bytes_((kBefore + size_ + kAfter) * width_, std::byte{0xff}),
        field_{bytes_.data() + kBefore * width_, element, batch, nlat, nlon, channels, in_planes} {}
  Buffer(Element element, int64_t batch, const Grid& grid, int64_t channels, bool in_planes = false)
      : Buffer(element, batch, ds::detail::size_of(grid).nlat, ds::detail::size_of(grid).nlon, channels,
               in_planes) {}
  Buffer(Element element, int64_t count) : Buffer(element, 1, 1, 1, count) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  ~Buffer() {
    const auto intact = [](std::span<const std::byte> guard) {
      return std::ranges::all_of(guard, [](std::byte byte) { return byte == std::byte{0xff}; });
    };
    EXPECT_TRUE(intact(std::span(bytes_).first(kBefore * width_)) &&
                intact(std::span(bytes_).last(kAfter * width_)))
        << "a kernel wrote outside its field";
  }

  ds::detail::Field field() const { return field_; }
  ds::detail::ConstField view() const {
    return {field_.data, field_.element,  field_.batch,    field_.nlat,
            field_.nlon, field_.channels, field_.in_planes};
  }
  void* data() const { return field_.data; }
  void zero() const { std::memset(field_.data, 0, size_ * width_); }

  // Returns the values as rounded. A `fill` other than 0 takes the place of number `index`.
  std::vector<double> randomize(std::mt19937& random, double fill = 0, int64_t index = 0) const {
    std::normal_distribution<double> normal;
    for (int64_t i = 0; i < size_; ++i) {
      const double value = fill != 0 && i == index ? fill : normal(random);
      if (field_.element == Element::Float64) at<double>(i) = value;
      if (field_.element == Element::Float32) at<float>(i) = float(value);
      if (field_.element == Element::BFloat16) at<uint16_t>(i) = bfloat16_from_float(float(value));
      if (field_.element == Element::Float16) at<uint16_t>(i) = ds::detail::float16_from_float(float(value));
    }
    return values();
  }

  // In channels-last order.
  std::vector<double> values() const {
    std::vector<double> values(size_);
    for (int64_t i = 0; i < size_; ++i) {
      if (field_.element == Element::Float64) values[i] = at<double>(i);
      if (field_.element == Element::Float32) values[i] = at<float>(i);
      if (field_.element == Element::BFloat16) values[i] = float_from_bfloat16(at<uint16_t>(i));
      if (field_.element == Element::Float16) values[i] = ds::detail::float_from_float16(at<uint16_t>(i));
    }
    return values;
  }

 private:
  static constexpr int64_t kBefore = 17;
#ifdef DISCOSPHERE_POISON_SCRATCH
  static constexpr int64_t kAfter = 0;
#else
  static constexpr int64_t kAfter = 32;
#endif

  template <class T>
  T& at(int64_t i) const {
    if (field_.in_planes) {
      const int64_t points = field_.nlat * field_.nlon;
      const int64_t point = i / field_.channels;
      i = (point / points * field_.channels + i % field_.channels) * points + point % points;
    }
    return reinterpret_cast<T*>(field_.data)[i];
  }

  int64_t size_;
  int64_t width_;
  std::vector<std::byte> bytes_;
  ds::detail::Field field_;
};

}  // namespace support
