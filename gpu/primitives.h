// What every kernel file includes. A kernel is a struct that holds its arguments and does one thread's work
// in operator(). It names its block size, kThreads, and how many blocks must fit a multiprocessor's
// registers, kResidentBlocks. Grids and blocks have one dimension.
#pragma once

#include <discosphere/gpu/gpu.h>
#include <discosphere/support/field.h>
#include <discosphere/support/integer.h>

#include <type_traits>

namespace discosphere::detail::gpu {

struct BFloat16 {
  uint16_t bits;
};

struct Float16 {
  uint16_t bits;
};

// A lane's share of four 8 × 16-byte matrices.
struct Words {
  uint32_t items[4];
};

}  // namespace discosphere::detail::gpu

#ifdef __CUDACC__
#include <discosphere/gpu/hardware.cuh>
#include <discosphere/gpu/tensor_cores.cuh>
#else
#include DISCOSPHERE_GPU_STAND_IN
#endif

namespace discosphere::detail::gpu {

// The type in which numbers stored as T are summed.
template <class T>
using Sum = std::conditional_t<std::is_same_v<T, double>, double, float>;

// Calls `visit` with a value of the type that stores this element.
template <class Visit>
void with_stored_type(Element element, const Visit& visit) {
  if (element == Element::Float32) visit(float{});
  if (element == Element::Float64) visit(double{});
  if (element == Element::BFloat16) visit(BFloat16{});
  if (element == Element::Float16) visit(Float16{});
}

// The same for kernels that have no float64 form.
template <class Visit>
void with_float_sums(Element element, const Visit& visit) {
  if (element == Element::Float32) visit(float{});
  if (element == Element::BFloat16) visit(BFloat16{});
  if (element == Element::Float16) visit(Float16{});
}

template <class Visit>
void with_sum_type(Element element, const Visit& visit) {
  if (element == Element::Float64) {
    visit(double{});
  } else {
    visit(float{});
  }
}

template <class Kernel>
void launch(const Gpu& gpu, int64_t blocks, int64_t shared_bytes, const Kernel& kernel) {
  if (blocks == 0) return;
  prepare_launch(gpu, blocks, shared_bytes, allow_shared_bytes<Kernel>);
  start_kernel(gpu, blocks, shared_bytes, kernel);
}

// For kernels whose threads do not cooperate: each takes one item, if item_index() is below `items`.
template <class Kernel>
void launch_items(const Gpu& gpu, int64_t items, const Kernel& kernel) {
  launch(gpu, ceil_div(items, Kernel::kThreads), 0, kernel);
}

template <class T>
constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

DISCOSPHERE_DEVICE int64_t item_index(int threads) { return block_index() * threads + thread_index(); }

// Splits off the fastest-varying part of an index.
DISCOSPHERE_DEVICE int64_t peel(int64_t& index, int64_t extent) {
  const int64_t rest = index / extent;
  const int64_t part = index - rest * extent;
  index = rest;
  return part;
}

// The sum over each aligned group of `lanes` threads, a power of two, in all of them. CUB's warp reduction
// needs that number at compile time, and leaves the sum in one thread.
template <class S>
DISCOSPHERE_DEVICE S sum_over_lanes(S value, int lanes) {
  DISCOSPHERE_UNROLL
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    if (distance < lanes) value += shuffle_xor(value, distance);
  }
  return value;
}

}  // namespace discosphere::detail::gpu
