#include <discosphere/attention/cuda/kernels.h>
#include <discosphere/gpu/primitives.h>

namespace discosphere::detail::gpu {
namespace {

struct MarkKeptWeights {
  static constexpr int kThreads = 256;
  static constexpr int kResidentBlocks = 4;

  DropoutBlock block;
  const int64_t* seed;
  int64_t count;
  float* kept;

  DISCOSPHERE_DEVICE void operator()() const {
    const int64_t index = item_index(kThreads);
    if (index >= count) return;
    int64_t row = index;
    const int64_t key = peel(row, block.keys);
    store_one(kept + index, block.keeps(*seed, block.row_start(row) + key) ? 1.0F : 0.0F);
  }
};

}  // namespace

void mark_kept_weights(const Gpu& gpu, const DropoutBlock& block, const int64_t* seed, int64_t count,
                       float* kept) {
  launch_items(gpu, count, MarkKeptWeights{block, seed, count, kept});
}

}  // namespace discosphere::detail::gpu
