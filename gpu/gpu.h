// What launch code knows about the card that it runs on.
#pragma once

#include <discosphere/gpu/choices.h>

#include <cstdint>

namespace discosphere::detail::gpu {

// The widest load or store of one thread. So many bytes of consecutive channels are a pack.
inline constexpr int kPackBytes = 16;

inline constexpr int kWarpSize = 32;

// Channels in equal blocks, each followed by zeros up to a whole number of packs.
struct PaddedChannels {
  int64_t blocks;
  int64_t width;
  int64_t padded_width;

  constexpr int64_t size() const { return blocks * width; }
  constexpr int64_t padded_size() const { return blocks * padded_width; }
  constexpr int64_t position(int64_t channel) const {
    return blocks == 1 ? channel : channel + channel / width * (padded_width - width);
  }
};

struct Gpu {
  int index = 0;
  void* stream = nullptr;
  int64_t l2_bytes = 0;
  int64_t max_shared_bytes = 0;        // per block, after opting in
  int major_version = 0;               // of the compute capability
  int64_t work_bytes = 1'000'000'000;  // what a convolution's spectral form may hold at once
  int multiprocessors = 1;
  bool allow_tf32 = false;  // PyTorch's two flags
  bool deterministic = false;
  Choices choices{};

  bool allow_vector_atomics() const { return choices.sums != GradientSums::ScalarAtomics; }
  auto operator<=>(const Gpu& other) const = default;
};

// Refuses a grid that CUDA cannot launch. If the kernel needs more shared memory than it may yet take on this
// device, calls its `allow`.
void prepare_launch(const Gpu& gpu, int64_t blocks, int64_t shared_bytes, void (*allow)(const Gpu&, int64_t));

[[noreturn]] void report_cuda_error(const char* action, const char* error, bool wrong_architecture);

}  // namespace discosphere::detail::gpu
