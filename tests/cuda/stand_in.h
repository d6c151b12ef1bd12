// gpu/hardware.cuh and block_sum.h, on the simulator.
#pragma once

#include "simulator.h"

#include <discosphere/support/half.h>
#include "../support/bfloat16.h"

#include <cstring>

#define DISCOSPHERE_DEVICE inline
#define DISCOSPHERE_UNROLL
#define DISCOSPHERE_UNROLL_TWICE
#define DISCOSPHERE_KEEP_ROLLED

namespace discosphere::detail::gpu {

struct Bits128 {
  uint64_t low;
  uint64_t high;
};

using simulator::block_index;
using simulator::shared_memory;
using simulator::thread_index;

inline void barrier(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  simulator::barrier(file, line);
}

template <class S>
S shuffle_xor(S value, int distance) {
  return static_cast<S>(simulator::shuffle_xor(value, distance));
}

template <int Threads, class S>
S block_sum(S value) {
  return static_cast<S>(simulator::block_sum(value));
}

inline Bits128 load_128(const void* from) {
  simulator::check_alignment(from, sizeof(Bits128));
  Bits128 bits;
  std::memcpy(&bits, from, sizeof(bits));
  return bits;
}

inline void store_128(void* to, Bits128 bits) {
  simulator::check_alignment(to, sizeof(Bits128));
  std::memcpy(to, &bits, sizeof(bits));
}

inline void store_64(void* to, uint64_t bits) {
  simulator::check_alignment(to, sizeof(bits));
  std::memcpy(to, &bits, sizeof(bits));
}

inline float widen(BFloat16 value) { return ::support::float_from_bfloat16(value.bits); }
inline float widen(Float16 value) { return float_from_float16(value.bits); }
inline BFloat16 to_bfloat16(float value) { return {::support::bfloat16_from_float(value)}; }
inline Float16 to_float16(float value) { return {float16_from_float(value)}; }

template <class S>
void atomic_add(S* to, S value) {
  simulator::count_atomic(to, sizeof(S));
  *to += value;
}

inline bool has_atomic_add_4() { return simulator::settings().architecture >= 90; }

inline void atomic_add_4(float* to, const float* values) {
  simulator::count_atomic(to, 4 * sizeof(float));
  for (int i = 0; i < 4; ++i) to[i] += values[i];
}

template <class Kernel>
inline char kernel_identity = 0;

template <class Kernel>
void allow_shared_bytes(const Gpu& gpu, int64_t bytes) {
  simulator::allow_shared_bytes(&kernel_identity<Kernel>, gpu.index, bytes);
}

template <class Kernel>
void start_kernel(const Gpu& gpu, int64_t blocks, int64_t shared_bytes, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096, "CUDA's limits on arguments");
  simulator::launch(&kernel_identity<Kernel>, gpu.index, blocks, Kernel::kThreads, shared_bytes, kernel);
}

}  // namespace discosphere::detail::gpu
