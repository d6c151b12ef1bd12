// Moves rings between the channels-last layout and the FFT's, through a square of shared memory so that both
// the reads and the writes of a warp are contiguous.
#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/runtime/cuda/packs.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kSide = kWarpSize;
constexpr int kPitch = kSide + 1;  // puts a column's numbers in different banks

// Turns matrices of `rows` × `columns` into their transposes.
template <class From, class To>
struct Transpose {
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 8;
  using S = Sum<From>;

  int64_t rows;
  int64_t columns;
  const From* from;
  const int32_t* from_index;  // of each slot's matrix; null for the slot itself
  To* to;
  const int32_t* to_index;
  const To* bias;  // per row; may be null

  DISCOSPHERE_DEVICE void operator()() const {
    int64_t slot = block_index();
    const int64_t first_column = peel(slot, (columns + kSide - 1) / kSide) * kSide;
    const int64_t first_row = peel(slot, (rows + kSide - 1) / kSide) * kSide;
    const From* const source = from + (from_index != nullptr ? from_index[slot] : slot) * rows * columns;
    To* const target = to + (to_index != nullptr ? to_index[slot] : slot) * rows * columns;
    S* const square = static_cast<S*>(shared_memory());
    const int lane = thread_index() % kSide;

    DISCOSPHERE_UNROLL
    for (int step = 0; step < kSide; step += kThreads / kSide) {
      const int i = step + thread_index() / kSide;
      if (first_row + i >= rows || first_column + lane >= columns) continue;
      square[i * kPitch + lane] = widen(source[(first_row + i) * columns + first_column + lane]);
    }
    barrier();
    if (first_row + lane >= rows) return;
    const S offset = bias != nullptr ? widen(bias[first_row + lane]) : 0;
    DISCOSPHERE_UNROLL
    for (int step = 0; step < kSide; step += kThreads / kSide) {
      const int i = step + thread_index() / kSide;
      if (first_column + i >= columns) continue;
      target[(first_column + i) * rows + first_row + lane] = narrow<To>(square[lane * kPitch + i] + offset);
    }
  }
};

template <class From, class To>
void launch_transpose(const Gpu& gpu, int64_t slots, const Transpose<From, To>& kernel) {
  launch(gpu, slots * ceil_div(kernel.rows, kSide) * ceil_div(kernel.columns, kSide),
         sizeof(Sum<From>) * kSide * kPitch, kernel);
}

}  // namespace

void to_channels_first(const Gpu& gpu, const Transposition& shape, const void* from, void* to) {
  with_stored_type(shape.element, [&]<class T>(T) {
    launch_transpose(gpu, shape.slots,
                     Transpose<T, Sum<T>>{shape.length, shape.channels, static_cast<const T*>(from),
                                          shape.rings, static_cast<Sum<T>*>(to), nullptr, nullptr});
  });
}

void to_channels_last(const Gpu& gpu, const Transposition& shape, const void* from, const void* bias,
                      void* to) {
  with_stored_type(shape.element, [&]<class T>(T) {
    launch_transpose(
        gpu, shape.slots,
        Transpose<Sum<T>, T>{shape.channels, shape.length, static_cast<const Sum<T>*>(from), nullptr,
                             static_cast<T*>(to), shape.rings, static_cast<const T*>(bias)});
  });
}

}  // namespace discosphere::detail::gpu
