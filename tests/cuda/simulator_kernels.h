// Lambdas as kernels, for the simulator's own tests.
#pragma once

#include "simulated_fixture.h"

#include <discosphere/gpu/packs.h>

namespace support {

namespace gpu = discosphere::detail::gpu;

template <int Threads>
struct Lambda {
  static constexpr int kThreads = Threads;
  const std::function<void(int thread, float* shared)>* body;

  void operator()() const { (*body)(gpu::thread_index(), static_cast<float*>(gpu::shared_memory())); }
};

template <int Threads = gpu::kWarpSize>
void run_threads(const std::function<void(int thread, float* shared)>& body, int64_t blocks = 1,
                 int64_t shared_floats = 1024) {
  gpu::launch({}, blocks, shared_floats * int64_t{sizeof(float)}, Lambda<Threads>{&body});
}

}  // namespace support
