// One thread's share of a row of the expanded matrix: a pack of channels, under a chunk of the functions.
#pragma once

#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/gpu/packs.h>

namespace discosphere::detail::gpu {

constexpr int64_t pack_count(const Columns& columns, int64_t pack_size) {
  return columns.filtered().padded_size() / pack_size;
}

template <class T>
struct ChannelPack {
  int64_t channel;  // the first, in the padded filtered field
  int64_t column;   // the first, under function 0
  int count;        // how many channels are not padding

  DISCOSPHERE_DEVICE ChannelPack(const Columns& columns, int64_t pack) {
    const int64_t first = peel(pack, columns.padded_width / kPack<T>) * kPack<T>;
    channel = pack * columns.padded_width + first;
    column = pack * columns.functions * columns.padded_width + first;
    count = columns.width - first < kPack<T> ? static_cast<int>(columns.width - first) : kPack<T>;
  }
};

// One chunk of a table's row.
template <class S, int Functions>
using ChunkValues = Values<S, FunctionChunks{Functions, 1}.stride()>;

template <int Functions, class S>
DISCOSPHERE_DEVICE ChunkValues<S, Functions> load_chunk(const S* from) {
  return load<FunctionChunks{Functions, 1}.stride()>(from);
}

// Calls `visit` with the size of a chunk as a compile-time constant.
template <class Visit>
void with_chunk_size(const FunctionChunks& chunks, const Visit& visit) {
  if (chunks.size == FunctionChunks::kSmall) {
    visit(std::integral_constant<int, FunctionChunks::kSmall>());
  } else {
    visit(std::integral_constant<int, FunctionChunks::kLarge>());
  }
}

}  // namespace discosphere::detail::gpu
