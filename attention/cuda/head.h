// One head of one point, in the registers of a few threads. Each thread holds one or more octets: eight
// consecutive channels, which are whole packs in every element type.
#pragma once

#include <discosphere/runtime/cuda/seat.h>

namespace discosphere::detail::gpu {

inline constexpr int kOctet = 8;

template <class S, int Octets>
struct Head {
  Values<Values<S, kOctet>, Octets> octets;

  DISCOSPHERE_DEVICE void add(S factor, const Head& other) {
    DISCOSPHERE_UNROLL
    for (int o = 0; o < Octets; ++o) octets[o].add(factor, other.octets[o]);
  }

  DISCOSPHERE_DEVICE void scale(S factor) {
    DISCOSPHERE_UNROLL
    for (int o = 0; o < Octets; ++o) octets[o] = octets[o].times(factor);
  }

  // Over all the head's threads. Every thread of the warp calls this.
  DISCOSPHERE_DEVICE S dot(const Head& other, const Seat& seat) const {
    S sum = 0;
    DISCOSPHERE_UNROLL
    for (int o = 0; o < Octets; ++o) {
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kOctet; ++i) sum += octets[o][i] * other.octets[o][i];
    }
    return sum_over_lanes(sum, seat.lanes);
  }

  template <int Threads>
  DISCOSPHERE_DEVICE void sum_slices(const Seat& seat) {
    DISCOSPHERE_UNROLL
    for (int o = 0; o < Octets; ++o) seat.sum_slices<Threads>(octets[o]);
  }
};

// A field as rows of one head each. The element type is a run-time choice: inner loops read shared memory,
// which holds sums, so one kernel serves float32 and both 16-bit types.
template <class Byte>
class HeadRows {
 public:
  HeadRows(const BasicField<Byte>& field, int64_t heads)
      : data_(field.data),
        element_(field.element),
        width_(static_cast<int>(field.channels / heads)),
        packed_(is_packed(field.data, width_, field.element)) {}

  template <class S, int Octets>
  DISCOSPHERE_DEVICE Head<S, Octets> read(int64_t row, const Seat& seat) const {
    Head<S, Octets> head{};
    for_each_octet<S, Octets>(row, seat, [&](int o, const auto* from, int count) {
      head.octets[o] = load<kOctet>(from, count, packed_);
    });
    return head;
  }

  template <class S, int Octets>
  DISCOSPHERE_DEVICE void write(int64_t row, const Seat& seat, const Head<S, Octets>& head) const {
    for_each_octet<S, Octets>(row, seat,
                              [&](int o, auto* to, int count) { store(to, head.octets[o], count, packed_); });
  }

  // Only for a field of sums.
  template <class S, int Octets>
  DISCOSPHERE_DEVICE void accumulate(int64_t row, const Seat& seat, S factor, const Head<S, Octets>& head,
                                     bool allow_vector_atomics) const {
    for_each_octet_as<S, Octets>(row, seat, [&](int o, S* to, int count) {
      add_atomically(to, head.octets[o].times(factor), count, allow_vector_atomics);
    });
  }

 private:
  // Calls visit(octet, its address, the channels from there to the head's end).
  template <class T, int Octets, class Visit>
  DISCOSPHERE_DEVICE void for_each_octet_as(int64_t row, const Seat& seat, const Visit& visit) const {
    using Pointer = std::conditional_t<std::is_const_v<Byte>, const T*, T*>;
    DISCOSPHERE_UNROLL
    for (int o = 0; o < Octets; ++o) {
      const int first = (o * seat.lanes + seat.lane) * kOctet;
      if (first < width_) visit(o, reinterpret_cast<Pointer>(data_) + row * width_ + first, width_ - first);
    }
  }

  template <class S, int Octets, class Visit>
  DISCOSPHERE_DEVICE void for_each_octet(int64_t row, const Seat& seat, const Visit& visit) const {
    if constexpr (std::is_same_v<S, double>) {
      for_each_octet_as<double, Octets>(row, seat, visit);
    } else if (element_ == Element::Float32) {
      for_each_octet_as<float, Octets>(row, seat, visit);
    } else if (element_ == Element::BFloat16) {
      for_each_octet_as<BFloat16, Octets>(row, seat, visit);
    } else {
      for_each_octet_as<Float16, Octets>(row, seat, visit);
    }
  }

  Byte* data_;
  Element element_;
  int width_;
  bool packed_;
};

using InputRows = HeadRows<const std::byte>;
using OutputRows = HeadRows<std::byte>;

}  // namespace discosphere::detail::gpu
