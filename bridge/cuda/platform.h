// All that the GPU operators ask of CUDA's side of LibTorch. platform.cpp answers for real devices. The tests
// link other answers, and so run the same operators on CPU tensors.
#pragma once

#include <discosphere/gpu/gpu.h>

#include <ATen/core/Tensor.h>

namespace discosphere::detail::gpu {

// Where the operators register.
c10::DispatchKey dispatch_key();

// The batched product of two matrices. For 16-bit ones `result` may be float32, and then nothing is rounded.
void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result);

// The following are about the current stream of a device.
Gpu describe_gpu(c10::Device device);
bool is_capturing_graph(c10::Device device);
void wait_for_stream(c10::Device device);
// Keeps the allocator from reusing the tensor's memory before the stream has finished with it.
void record_use(const at::Tensor& tensor);

}  // namespace discosphere::detail::gpu
