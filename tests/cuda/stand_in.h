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

// Parameters that take the caller's file and line.
#define DISCOSPHERE_SITE const char *file = __builtin_FILE(), int line = __builtin_LINE()

namespace discosphere::detail::gpu {

struct Bits128 {
  uint64_t low;
  uint64_t high;
};

using simulator::block_index;
using simulator::shared_memory;
using simulator::thread_index;

inline void barrier(DISCOSPHERE_SITE) { simulator::barrier(false, file, line); }

inline bool any_in_block(bool condition, DISCOSPHERE_SITE) {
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

// A type that is larger than its alignment takes several instructions.
template <class T>
void count_access(simulator::Access access, const T* address, const char* file, int line) {
  if (!simulator::launch_counts_traffic) return;
  constexpr size_t kBytes = alignof(T) < sizeof(Bits128) ? alignof(T) : sizeof(Bits128);
  for (size_t offset = 0; offset < sizeof(T); offset += kBytes) {
    simulator::count_access(access, reinterpret_cast<const char*>(address) + offset, kBytes, file, line);
  }
}

template <class T>
T load_one(const T* from, DISCOSPHERE_SITE) {
  count_access(simulator::Access::Read, from, file, line);
  return *from;
}

template <class T>
void store_one(T* to, std::type_identity_t<T> value, DISCOSPHERE_SITE) {
  count_access(simulator::Access::Write, to, file, line);
  *to = value;
}

template <class Bits>
Bits load_bits(const void* from, const char* file, int line) {
  simulator::check_alignment(from, sizeof(Bits));
  if (simulator::launch_counts_traffic)
    simulator::count_access(simulator::Access::Read, from, sizeof(Bits), file, line);
  Bits bits;
  std::memcpy(&bits, from, sizeof(bits));
  return bits;
}

template <class Bits>
void store_bits(void* to, Bits bits, const char* file, int line) {
  simulator::check_alignment(to, sizeof(Bits));
  if (simulator::launch_counts_traffic)
    simulator::count_access(simulator::Access::Write, to, sizeof(Bits), file, line);
  std::memcpy(to, &bits, sizeof(bits));
}

inline uint64_t load_64(const void* from, DISCOSPHERE_SITE) { return load_bits<uint64_t>(from, file, line); }
inline Bits128 load_128(const void* from, DISCOSPHERE_SITE) { return load_bits<Bits128>(from, file, line); }
inline void store_64(void* to, uint64_t bits, DISCOSPHERE_SITE) { store_bits(to, bits, file, line); }
inline void store_128(void* to, Bits128 bits, DISCOSPHERE_SITE) { store_bits(to, bits, file, line); }

inline float widen(BFloat16 value) { return ::support::float_from_bfloat16(value.bits); }
inline float widen(Float16 value) { return float_from_float16(value.bits); }
inline BFloat16 to_bfloat16(float value) { return {::support::bfloat16_from_float(value)}; }
inline Float16 to_float16(float value) { return {float16_from_float(value)}; }

template <class S>
void atomic_add(S* to, S value, DISCOSPHERE_SITE) {
  simulator::count_atomic(to, sizeof(S), file, line);
  *to += value;
}

inline bool has_atomic_add_4() { return simulator::settings().architecture >= 90; }

inline void atomic_add_4(float* to, const float* values, DISCOSPHERE_SITE) {
  simulator::count_atomic(to, 4 * sizeof(float), file, line);
  for (int i = 0; i < 4; ++i) to[i] += values[i];
}

inline bool has_tensor_core_code(int major_version) { return major_version >= 8; }

inline void copy_async(void* to, const void* from, bool real, DISCOSPHERE_SITE) {
  Bits128 bits{};
  if (real) std::memcpy(&bits, from, sizeof(bits));  // here, where AddressSanitizer sees it
  simulator::copy_async(to, from, real ? &bits : nullptr, file, line);
}

inline void wait_for_copies(DISCOSPHERE_SITE) { simulator::wait_for_copies(file, line); }

inline Words load_matrices(const void* row, DISCOSPHERE_SITE) {
  Words words;
  simulator::load_matrices(words.items, row, false, file, line);
  return words;
}

inline Words load_transposed_matrices(const void* row, DISCOSPHERE_SITE) {
  Words words;
  simulator::load_matrices(words.items, row, true, file, line);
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
void allow_shared_bytes(const Gpu& gpu, int64_t bytes) {
  simulator::allow_shared_bytes(typeid(Kernel), gpu.index, bytes);
}

template <class Kernel>
void start_kernel(const Gpu& gpu, int64_t blocks, int64_t shared_bytes, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= 4096, "CUDA's limits on arguments");
  simulator::launch(typeid(Kernel), gpu.index, blocks, Kernel::kThreads, shared_bytes, kernel);
}

}  // namespace discosphere::detail::gpu

#undef DISCOSPHERE_SITE
