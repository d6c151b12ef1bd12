// gpu/hardware.cuh, tensor_cores.cuh and block_sum.h, on the simulator.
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
  simulator::barrier(false, file, line);
}

inline bool any_in_block(bool condition, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  return simulator::barrier(condition, file, line);
}

template <class S>
S shuffle_xor(S value, int distance) {
  return static_cast<S>(simulator::shuffle_xor(value, distance));
}

template <int Threads, class S>
S block_sum(S value) {
  return static_cast<S>(simulator::block_sum(value));
}

template <class T>
T load_one(const T* from) {
  return *from;
}

template <class T>
void store_one(T* to, std::type_identity_t<T> value) {
  *to = value;
}

inline uint64_t load_64(const void* from) {
  simulator::check_alignment(from, sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, from, sizeof(bits));
  return bits;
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

inline bool has_tensor_core_code(int major_version) { return major_version >= 8; }

inline void copy_async(void* to, const void* from, bool real) {
  Bits128 bits{};
  if (real) std::memcpy(&bits, from, sizeof(bits));  // here, where AddressSanitizer sees it
  simulator::copy_async(to, from, bits.low, bits.high);
}

inline void wait_for_copies(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  simulator::wait_for_copies(file, line);
}

inline Words load_matrices(const void* row, int line = __builtin_LINE()) {
  Words words;
  simulator::load_matrices(words.items, row, false, line);
  return words;
}

inline Words load_transposed_matrices(const void* row, int line = __builtin_LINE()) {
  Words words;
  simulator::load_matrices(words.items, row, true, line);
  return words;
}

inline uint32_t to_tf32(float value) {
  simulator::demand_tensor_cores();
  return (std::isnan(value) ? 0x7fffffffU : std::bit_cast<uint32_t>(value) + 0x1000) & simulator::kTf32Bits;
}

template <class T>
void multiply_matrices(float* sums, const Words& a, uint32_t b_first, uint32_t b_second,
                       int line = __builtin_LINE()) {
  using enum simulator::Factors;
  constexpr auto kFactors = std::is_same_v<T, gpu::BFloat16>  ? BFloat16
                            : std::is_same_v<T, gpu::Float16> ? Float16
                                                              : Tf32;
  simulator::multiply_matrices(kFactors, sums, a.items, b_first, b_second, line);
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
