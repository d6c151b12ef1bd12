// A sum over a block's threads, by CUB. It has a header of its own because CUB is slow to compile.
#pragma once

#include <discosphere/gpu/primitives.h>

#ifdef __CUDACC__
#include <cub/block/block_reduce.cuh>

namespace discosphere::detail::gpu {

// Every thread calls this, once per kernel. Thread 0 gets the sum.
template <int Threads, class S>
DISCOSPHERE_DEVICE S block_sum(S value) {
  using Reduction = cub::BlockReduce<S, Threads>;
  __shared__ typename Reduction::TempStorage storage;
  return Reduction(storage).Sum(value);
}

}  // namespace discosphere::detail::gpu
#endif
