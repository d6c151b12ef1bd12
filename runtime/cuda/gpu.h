// What launch code knows about the card that it runs on.
#pragma once

#include <cstdint>

namespace discosphere::detail::gpu {

// The widest load or store of one thread. So many bytes of consecutive channels are a pack.
inline constexpr int kPackBytes = 16;

inline constexpr int kWarpSize = 32;

struct Gpu {
  int index = 0;
  void* stream = nullptr;
  int64_t l2_bytes = 0;
  int64_t max_shared_bytes = 0;  // per block, after opting in
  bool allow_vector_atomics = true;
};

// Refuses a grid that CUDA cannot launch. If the kernel needs more shared memory than it may yet take on this
// device, calls its `allow`.
void prepare_launch(const Gpu& gpu, int64_t blocks, int64_t shared_bytes, void (*allow)(const Gpu&, int64_t));

[[noreturn]] void report_cuda_error(const char* action, const char* error, bool wrong_architecture);

}  // namespace discosphere::detail::gpu
