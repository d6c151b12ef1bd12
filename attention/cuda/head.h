// One head of one point, in the registers of a few threads. Each thread holds one or more parts: eight
// consecutive channels, which are whole packs in every element type.
#pragma once

#include <discosphere/basis/cuda/tile_thread.h>

namespace discosphere::detail::gpu {

inline constexpr int kPartChannels = 8;

template <class S, int Parts>
struct Head {
  Values<Values<S, kPartChannels>, Parts> parts;

  DISCOSPHERE_DEVICE void add(S factor, const Head& other) {
    DISCOSPHERE_UNROLL
    for (int part = 0; part < Parts; ++part) parts[part].add(factor, other.parts[part]);
  }

  DISCOSPHERE_DEVICE void scale(S factor) {
    DISCOSPHERE_UNROLL
    for (int part = 0; part < Parts; ++part) parts[part] = parts[part].times(factor);
  }

  // Over this thread's channels.
  DISCOSPHERE_DEVICE S own_dot(const Head& other) const {
    S sum = 0;
    DISCOSPHERE_UNROLL
    for (int part = 0; part < Parts; ++part) {
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kPartChannels; ++i) sum += parts[part][i] * other.parts[part][i];
    }
    return sum;
  }

  // Over all the head's threads. Every thread of the warp calls this.
  DISCOSPHERE_DEVICE S dot(const Head& other, const TileThread& thread) const {
    return sum_over_lanes(own_dot(other), thread.lanes);
  }

  template <int Threads>
  DISCOSPHERE_DEVICE void sum_slices(const TileThread& thread) {
    DISCOSPHERE_UNROLL
    for (int part = 0; part < Parts; ++part) thread.sum_slices<Threads>(parts[part]);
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

  template <class S, int Parts>
  DISCOSPHERE_DEVICE Head<S, Parts> read(int64_t row, const TileThread& thread) const {
    Head<S, Parts> head{};
    for_each_part<S, Parts>(row, thread, [&](int part, const auto* from, int count) {
      head.parts[part] = load<kPartChannels>(from, count, packed_);
    });
    return head;
  }

  template <class S, int Parts>
  DISCOSPHERE_DEVICE void write(int64_t row, const TileThread& thread, const Head<S, Parts>& head) const {
    for_each_part<S, Parts>(
        row, thread, [&](int part, auto* to, int count) { store(to, head.parts[part], count, packed_); });
  }

  // Only for a field of sums.
  template <class S, int Parts>
  DISCOSPHERE_DEVICE void accumulate(int64_t row, const TileThread& thread, S factor,
                                     const Head<S, Parts>& head, bool allow_vector_atomics) const {
    for_each_part_as<S, Parts>(row, thread, [&](int part, S* to, int count) {
      add_atomically(to, head.parts[part].times(factor), count, allow_vector_atomics);
    });
  }

 private:
  // Calls visit(part, its address, the channels from there to the head's end).
  template <class T, int Parts, class Visit>
  DISCOSPHERE_DEVICE void for_each_part_as(int64_t row, const TileThread& thread, const Visit& visit) const {
    using Pointer = std::conditional_t<std::is_const_v<Byte>, const T*, T*>;
    DISCOSPHERE_UNROLL
    for (int part = 0; part < Parts; ++part) {
      const int first = (part * thread.lanes + thread.lane) * kPartChannels;
      if (first < width_)
        visit(part, reinterpret_cast<Pointer>(data_) + row * width_ + first, width_ - first);
    }
  }

  template <class S, int Parts, class Visit>
  DISCOSPHERE_DEVICE void for_each_part(int64_t row, const TileThread& thread, const Visit& visit) const {
    if constexpr (std::is_same_v<S, double>) {
      for_each_part_as<double, Parts>(row, thread, visit);
    } else if (element_ == Element::Float32) {
      for_each_part_as<float, Parts>(row, thread, visit);
    } else if (element_ == Element::BFloat16) {
      for_each_part_as<BFloat16, Parts>(row, thread, visit);
    } else {
      for_each_part_as<Float16, Parts>(row, thread, visit);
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
