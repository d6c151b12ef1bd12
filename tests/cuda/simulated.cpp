// The simulator as a platform. The GPU operators are linked after those of the CPU, and so replace them.
#include "backend.h"
#include "simulator.h"

#include <discosphere/bridge/cuda/platform.h>
#include <discosphere/bridge/tensors.h>

#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>

#include <atomic>

namespace discosphere::detail::gpu {

c10::DispatchKey dispatch_key() { return c10::DispatchKey::CPU; }

void multiply(const at::Tensor& left, const at::Tensor& right, const at::Tensor& result) {
  RECORD_FUNCTION("multiply", (std::vector<c10::IValue>{left, right, result}));
  const at::ScalarType type = detail::sum_type(left.scalar_type());
  TORCH_CHECK(right.scalar_type() == left.scalar_type() &&
              (result.scalar_type() == left.scalar_type() || result.scalar_type() == type));
  const at::DisableRecordFunctionGuard only_this_call;
  c10::Allocator* const allocator = c10::GetCPUAllocator();
  c10::SetCPUAllocator(
      c10::GetDefaultCPUAllocator());  // cuBLAS makes no such copies, so they are not counted
  const at::Tensor product = left.to(type).bmm(right.to(type));
  c10::SetCPUAllocator(allocator);
  TORCH_CHECK(product.sizes() == result.sizes());
  result.copy_(product);
}

Gpu describe_gpu(c10::Device /*device*/) {
  const simulator::Settings& settings = simulator::settings();
  return {.index = settings.device,
          .l2_bytes = settings.l2_bytes,
          .max_shared_bytes = settings.max_shared_bytes,
          .major_version = settings.architecture / 10,
          .work_bytes = settings.work_bytes,
          .multiprocessors = settings.multiprocessors,
          .choices = {}};
}

bool is_capturing_graph(c10::Device /*device*/) { return simulator::settings().capturing_graph; }
void wait_for_stream(c10::Device /*device*/) { ++simulator::record().waits_for_stream; }
void record_use(const at::Tensor& /*tensor*/) {}

}  // namespace discosphere::detail::gpu

namespace support {
namespace {

// Stands before the CPU's allocator while it is installed, and keeps the most bytes that were in use.
class CountingAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    auto* const block =
        new Block{c10::GetDefaultCPUAllocator()->allocate(bytes), static_cast<int64_t>(bytes)};
    peak = std::max(peak.load(), in_use += block->bytes);
    const auto release = [](void* context) {
      in_use -= static_cast<Block*>(context)->bytes;
      delete static_cast<Block*>(context);
    };
    return {block->memory.get(), block, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  static inline std::atomic<int64_t> in_use;
  static inline std::atomic<int64_t> peak;

 private:
  struct Block {
    c10::DataPtr memory;
    int64_t bytes;
  };
};

}  // namespace

int64_t peak_gpu_bytes_of(const std::function<void()>& work) {
  static CountingAllocator counter;
  const int64_t before = CountingAllocator::peak = CountingAllocator::in_use.load();
  c10::SetCPUAllocator(&counter);
  work();
  c10::SetCPUAllocator(c10::GetDefaultCPUAllocator());
  return CountingAllocator::peak - before;
}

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
