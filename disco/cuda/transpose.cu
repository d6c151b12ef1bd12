// Moves rings between the channels-last layout and the FFT's, through a square of shared memory so that both
// the reads and the writes of a warp are contiguous.
#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/gpu/packs.h>
#include <discosphere/support/bad_values.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kSide = kWarpSize;
constexpr int kPitch = kSide + 1;  // puts a column's numbers in different banks

// T is the type of the channels-last side. A block takes one square of positions and channels.
template <class T, bool ToChannelsLast>
struct Transpose {
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 8;
  using S = Sum<T>;

  Transposition shape;
  const std::conditional_t<ToChannelsLast, S, T>* from;
  std::conditional_t<ToChannelsLast, T, S>* to;
  const T* bias;  // may be null
  BadValueMarks marks;

  DISCOSPHERE_DEVICE void operator()() const {
    const int64_t channels = shape.channels.size();
    int64_t slot = block_index();
    const int64_t first_channel = peel(slot, (channels + kSide - 1) / kSide) * kSide;
    const int64_t first_position = peel(slot, (shape.length + kSide - 1) / kSide) * kSide;
    const int64_t ring = shape.rings != nullptr ? shape.rings[slot] : slot;
    const int64_t pitch = shape.channels.padded_size();
    const int lane = thread_index() % kSide;

    // Each calls visit(offset in that side's memory, place in the square) for this thread's numbers.
    S* const square = static_cast<S*>(shared_memory());
    const auto channels_last = [&](const auto& visit) {
      if (first_channel + lane >= channels) return;
      const int64_t start =
          (ring * shape.length + first_position) * pitch + shape.channels.position(first_channel + lane);
      for_each_line(shape.length - first_position,
                    [&](int i) { visit(start + i * pitch, square + i * kPitch + lane); });
    };
    const auto channels_first = [&](const auto& visit) {
      if (first_position + lane >= shape.length) return;
      const int64_t start = (slot * channels + first_channel) * shape.length + first_position + lane;
      for_each_line(channels - first_channel,
                    [&](int i) { visit(start + i * shape.length, square + lane * kPitch + i); });
    };

    const S factor = shape.factor != nullptr ? *shape.factor : 1;
    if constexpr (ToChannelsLast) {
      channels_first([&](int64_t offset, S* place) { store_one(place, factor * load_one(from + offset)); });
    } else {
      channels_last([&](int64_t offset, S* place) {
        const S value = widen(load_one(from + offset));
        const bool stays = marks.any == nullptr || is_good_value(value);
        store_one(place, stays ? factor * value : 0);
        if (stays) return;
        const int64_t channel = first_channel + lane;
        *marks.any = marks.channels[channel] = marks.points[offset / pitch] =
            marks.rings[ring * channels + channel] = 1;
      });
    }
    barrier();
    if constexpr (ToChannelsLast) {
      const S added = bias != nullptr && first_channel + lane < channels
                          ? widen(load_one(bias + first_channel + lane))
                          : 0;
      channels_last([&](int64_t offset, const S* place) {
        store_one(to + offset, narrow<T>(load_one(place) + added));
      });
    } else {
      channels_first([&](int64_t offset, const S* place) { store_one(to + offset, load_one(place)); });
    }
  }

  // The warps share the square's first `count` lines.
  template <class Visit>
  static DISCOSPHERE_DEVICE void for_each_line(int64_t count, const Visit& visit) {
    DISCOSPHERE_UNROLL
    for (int step = 0; step < kSide; step += kThreads / kSide) {
      const int i = step + thread_index() / kSide;
      if (i < count) visit(i);
    }
  }
};

template <class T, bool ToChannelsLast>
void launch_transpose(const Gpu& gpu, const Transpose<T, ToChannelsLast>& kernel) {
  const Transposition& shape = kernel.shape;
  launch(gpu, shape.slots * ceil_div(shape.length, kSide) * ceil_div(shape.channels.size(), kSide),
         sizeof(Sum<T>) * kSide * kPitch, kernel);
}

}  // namespace

void to_channels_first(const Gpu& gpu, const Transposition& shape, const void* from, void* to,
                       BadValueMarks marks) {
  with_stored_type(shape.element, [&]<class T>(T) {
    launch_transpose(gpu, Transpose<T, false>{shape, static_cast<const T*>(from), static_cast<Sum<T>*>(to),
                                              nullptr, marks});
  });
}

void to_channels_last(const Gpu& gpu, const Transposition& shape, const void* from, const void* bias,
                      void* to) {
  with_stored_type(shape.element, [&]<class T>(T) {
    launch_transpose(
        gpu,
        Transpose<T, true>{
            shape, static_cast<const Sum<T>*>(from), static_cast<T*>(to), static_cast<const T*>(bias), {}});
  });
}

}  // namespace discosphere::detail::gpu
