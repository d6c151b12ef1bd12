// The simulator as a platform. The GPU operators are linked after those of the CPU, and so replace them.
#include "backend.h"
#include "simulator.h"

#include <discosphere/runtime/cuda/platform.h>

namespace discosphere::detail::gpu {

c10::DispatchKey dispatch_key() { return c10::DispatchKey::CPU; }

at::Tensor product_in_float32(const at::Tensor& left, const at::Tensor& right) {
  return left.to(at::kFloat).bmm(right.to(at::kFloat));
}

Gpu describe_gpu(c10::Device /*device*/) {
  const simulator::Settings& settings = simulator::settings();
  return {
      .index = settings.device, .l2_bytes = settings.l2_bytes, .max_shared_bytes = settings.max_shared_bytes};
}

bool is_capturing_graph(c10::Device /*device*/) { return simulator::settings().capturing_graph; }
void wait_for_stream(c10::Device /*device*/) { ++simulator::record().waits_for_stream; }
void record_use(const at::Tensor& /*tensor*/) {}

}  // namespace discosphere::detail::gpu

namespace support {

c10::Device gpu_device() { return c10::kCPU; }

void start_backend() {}

void need_only_blocks(const std::function<bool(int64_t, int64_t)>& needed) {
  simulator::settings().runs_block = needed;
}

}  // namespace support

// Every new tensor starts as NaN. LibTorch keeps memory to the end on purpose.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" const char* __asan_default_options() {
  return "malloc_fill_byte=255:max_malloc_fill_size=16777216:malloc_context_size=0:detect_leaks=0";
}
