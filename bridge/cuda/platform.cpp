#include <discosphere/bridge/cuda/platform.h>

#include <ATen/ops/bmm.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

namespace discosphere::detail::gpu {
namespace {

c10::cuda::CUDAStream stream_of(c10::Device device) {
  return c10::cuda::getCurrentCUDAStream(device.index());
}

int attribute(cudaDeviceAttr which, c10::Device device) {
  int value = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&value, which, device.index()));
  return value;
}

}  // namespace

c10::DispatchKey dispatch_key() { return c10::DispatchKey::CUDA; }

void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result) {
  at::Tensor out = result;  // bmm_out takes no const handle
  if (result.scalar_type() == left.scalar_type()) {
    at::bmm_out(out, left, right);
  } else {
    at::bmm_out(out, left, right, at::kFloat);
  }
}

Gpu describe_gpu(c10::Device device) {
  return {.index = device.index(),
          .stream = stream_of(device).stream(),
          .l2_bytes = attribute(cudaDevAttrL2CacheSize, device),
          .max_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
          .major_version = attribute(cudaDevAttrComputeCapabilityMajor, device),
          .multiprocessors = attribute(cudaDevAttrMultiProcessorCount, device)};
}

bool is_capturing_graph(c10::Device device) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream_of(device).stream(), &status));
  return status != cudaStreamCaptureStatusNone;
}

void wait_for_stream(c10::Device device) { stream_of(device).synchronize(); }

void record_use(const at::Tensor& tensor) { tensor.record_stream(stream_of(tensor.device()).unwrap()); }

}  // namespace discosphere::detail::gpu
