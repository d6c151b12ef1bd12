// The primitives on a real GPU. Kernels reach CUDA through these and tensor_cores.cuh alone, so that
// tests/cuda/simulator.h can stand in for them. Include primitives.h, not this.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#define DISCOSPHERE_DEVICE __device__ __forceinline__
#define DISCOSPHERE_UNROLL _Pragma("unroll")
#define DISCOSPHERE_UNROLL_TWICE _Pragma("unroll 2")
#define DISCOSPHERE_KEEP_ROLLED _Pragma("unroll 1")

namespace discosphere::detail::gpu {

using Bits128 = uint4;

DISCOSPHERE_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
DISCOSPHERE_DEVICE int64_t block_index() { return blockIdx.x; }

// Every thread of the block must call this.
DISCOSPHERE_DEVICE void barrier() { __syncthreads(); }

// A barrier that also tells whether `condition` holds in any thread of the block.
DISCOSPHERE_DEVICE bool any_in_block(bool condition) { return __syncthreads_or(condition ? 1 : 0) != 0; }

// Every thread of the warp must call this.
template <class S>
DISCOSPHERE_DEVICE S shuffle_xor(S value, int distance) {
  return __shfl_xor_sync(0xffffffffU, value, distance);
}

DISCOSPHERE_DEVICE void* shared_memory() {
  extern __shared__ Bits128 dynamic_shared[];
  return dynamic_shared;
}

// Fields and shared memory are reached through these, so that the simulator can count the accesses.
template <class T>
DISCOSPHERE_DEVICE T load_one(const T* from) {
  return *from;
}
template <class T>
DISCOSPHERE_DEVICE void store_one(T* to, std::type_identity_t<T> value) {
  *to = value;
}
DISCOSPHERE_DEVICE uint64_t load_64(const void* from) { return *static_cast<const uint64_t*>(from); }
DISCOSPHERE_DEVICE Bits128 load_128(const void* from) { return *static_cast<const Bits128*>(from); }
DISCOSPHERE_DEVICE void store_128(void* to, Bits128 bits) { *static_cast<Bits128*>(to) = bits; }
DISCOSPHERE_DEVICE void store_64(void* to, uint64_t bits) { *static_cast<uint64_t*>(to) = bits; }

DISCOSPHERE_DEVICE float widen(BFloat16 value) { return __uint_as_float(uint32_t{value.bits} << 16); }
DISCOSPHERE_DEVICE float widen(Float16 value) { return __half2float(__ushort_as_half(value.bits)); }
DISCOSPHERE_DEVICE BFloat16 to_bfloat16(float value) {
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
}
DISCOSPHERE_DEVICE Float16 to_float16(float value) { return {__half_as_ushort(__float2half_rn(value))}; }

template <class S>
DISCOSPHERE_DEVICE void atomic_add(S* to, S value) {
  atomicAdd(to, value);
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
DISCOSPHERE_DEVICE bool has_atomic_add_4() { return true; }
DISCOSPHERE_DEVICE void atomic_add_4(float* to, const float* values) {
  atomicAdd(reinterpret_cast<float4*>(to), make_float4(values[0], values[1], values[2], values[3]));
}
#else
DISCOSPHERE_DEVICE bool has_atomic_add_4() { return false; }
DISCOSPHERE_DEVICE void atomic_add_4(float* /*to*/, const float* /*values*/) { __trap(); }
#endif

template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResidentBlocks)
    run_kernel(const __grid_constant__ Kernel kernel) {
  kernel();
}

inline void check_cuda(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  report_cuda_error(action, cudaGetErrorString(status), status == cudaErrorNoKernelImageForDevice);
}

template <class Kernel>
void allow_shared_bytes(const Gpu& /*gpu*/, int64_t bytes) {
  check_cuda(cudaFuncSetAttribute(run_kernel<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                  static_cast<int>(bytes)),
             "reserve shared memory");
}

template <class Kernel>
void start_kernel(const Gpu& gpu, int64_t blocks, int64_t shared_bytes, const Kernel& kernel) {
  run_kernel<Kernel><<<static_cast<unsigned>(blocks), Kernel::kThreads, static_cast<size_t>(shared_bytes),
                       static_cast<cudaStream_t>(gpu.stream)>>>(kernel);
  check_cuda(cudaGetLastError(), "launch a kernel");
}

}  // namespace discosphere::detail::gpu
