// A matrix in shared memory, laid out for tensor cores, and the copy that fills it.
#pragma once

#include <discosphere/gpu/packs.h>

namespace discosphere::detail::gpu {

// The columns come in multiples of 16. One pack of padding then makes a row an odd number of packs, which
// puts any eight consecutive rows in different banks.
template <class T>
struct SharedTile {
  T* data;
  int columns;

  static constexpr int64_t bytes(int64_t rows, int64_t of_columns) {
    return rows * (of_columns * static_cast<int64_t>(sizeof(T)) + kPackBytes);
  }

  DISCOSPHERE_DEVICE T* at(int row, int column) const { return data + row * (columns + kPack<T>)+column; }
  // The same tile, with another origin.
  DISCOSPHERE_DEVICE SharedTile from(int row, int column = 0) const { return {at(row, column), columns}; }
};

// Where a pack of a tile comes from. Numbers past the first `count` are zero.
template <class T>
struct PackSource {
  const T* from;  // valid even if the count is not positive
  int count;
};

// Starts to fill `rows` rows, a multiple of 8, from source(row, column). They are complete after
// wait_for_copies and a barrier. With `aligned`, each pack is aligned, and whole or absent.
template <int Threads, class T, class Source>
DISCOSPHERE_DEVICE void stage_tile(SharedTile<T> tile, int rows, bool aligned, const Source& source) {
  // Eight threads take a 32-byte sector from each of four rows, two apart: together all banks.
  const int sectors = tile.columns / (2 * kPack<T>);
  DISCOSPHERE_KEEP_ROLLED
  for (int i = thread_index(); i < rows * sectors * 2; i += Threads) {
    const int line = i / 8 / sectors;
    const int row = line / 2 * 8 + (i & 6) + line % 2;
    const int column = (2 * (i / 8 - line * sectors) + i % 2) * kPack<T>;
    const PackSource<T> pack = source(row, column);
    if (aligned) {
      copy_async(tile.at(row, column), pack.from, pack.count > 0);
    } else {
      store(tile.at(row, column), load<kPack<T>>(pack.from, pack.count, /*packed=*/false));
    }
  }
}

}  // namespace discosphere::detail::gpu
