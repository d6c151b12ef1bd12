// A warp's matrix products from tiles in shared memory, in squares of 16 × 16 sums.
//
// 16-bit factors go to the tensor cores. So do float32 ones if the caller allows TF32; otherwise ordinary
// multiply-adds fill the same squares. Every thread of the warp calls each function here.
#pragma once

#include <discosphere/gpu/shared_tile.h>

namespace discosphere::detail::gpu {

inline constexpr int kSquareSide = 16;

DISCOSPHERE_DEVICE int warp_index() { return thread_index() / kWarpSize; }
DISCOSPHERE_DEVICE int lane_index() { return thread_index() % kWarpSize; }

// A thread's eight numbers of a square, as two matrix instructions leave them. They lie in two rows, which
// the thread shares with three neighbours.
struct Square : Values<float, 8> {
  static constexpr int kSize = 8;

  // Which of the thread's two rows number i lies in.
  static constexpr int half(int i) { return i / 2 % 2; }
  static DISCOSPHERE_DEVICE int row(int half) { return lane_index() / 4 + 8 * half; }
  static DISCOSPHERE_DEVICE int column(int i, int lane = lane_index()) {
    return i / 4 * 8 + lane % 4 * 2 + i % 2;
  }
};

// Combines the values of the four threads that share a row.
template <class Combine>
DISCOSPHERE_DEVICE float across_row(float value, const Combine& combine) {
  value = combine(value, shuffle_xor(value, 1));
  return combine(value, shuffle_xor(value, 2));
}

// Calls visit(half, column, the four numbers from there on) twice. Neighbours first swap pairs, so that a
// row's stores fill whole sectors.
template <class Visit>
DISCOSPHERE_DEVICE void for_each_four(const Square& square, const Visit& visit) {
  const bool odd = lane_index() % 2 != 0;
  DISCOSPHERE_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int left = 2 * half;
    const int right = left + 4;
    const float first = shuffle_xor(odd ? square[left] : square[right], 1);
    const float second = shuffle_xor(odd ? square[left + 1] : square[right + 1], 1);
    visit(half, odd ? Square::column(right) - 2 : Square::column(left),
          Pack<float>{odd ? first : square[left], odd ? second : square[left + 1],
                      odd ? square[right] : first, odd ? square[right + 1] : second});
  }
}

// How many terms one matrix instruction sums.
template <class T>
inline constexpr int kStepDepth = 2 * kPack<T>;

template <class To, class From>
DISCOSPHERE_DEVICE To with_bits_of(From value) {
  To result;
  memcpy(&result, &value, sizeof(result));
  return result;
}

// A factor whose 16 lines are the tile's first rows.
template <class T>
DISCOSPHERE_DEVICE Words load_rows(SharedTile<T> tile) {
  Words words = load_matrices(tile.at(lane_index() % 16, lane_index() / 16 * kPack<T>));
  if constexpr (std::is_same_v<T, float>) {
    DISCOSPHERE_UNROLL
    for (uint32_t& word : words.items) word = to_tf32(with_bits_of<float>(word));
  }
  return words;
}

// A factor whose 16 lines are the tile's first columns. For float32 the terms come in the order 0, 2, 4, 6,
// 1, 3, 5, 7, which avoids bank conflicts and is the order of a square's own columns.
template <class T>
DISCOSPHERE_DEVICE Words load_columns(SharedTile<T> tile) {
  const int lane = lane_index();
  if constexpr (std::is_same_v<T, float>) {
    Words words{};
    DISCOSPHERE_UNROLL
    for (int i = 0; i < 4; ++i)
      words.items[i] = to_tf32(load_one(tile.at(lane % 4 * 2 + i / 2, Square::row(i % 2))));
    return words;
  } else {
    return load_transposed_matrices(tile.at(lane % 8 + lane / 16 * 8, lane & 8));
  }
}

template <class T>
DISCOSPHERE_DEVICE void multiply_square(Square& sums, const Words& left, const Words& right) {
  multiply_matrices<T>(&sums[0], left, right.items[0], right.items[2]);
  multiply_matrices<T>(&sums[4], left, right.items[1], right.items[3]);
}

// The squares that a warp sums: M × N of them, of which the first `used` in each row count.
template <int M, int N>
struct Squares {
  Values<Values<Square, N>, M> rows;

  // Square (m, n) += left's rows from 16 m on · (right's rows from n · spacing on)ᵀ.
  template <class T>
  DISCOSPHERE_DEVICE void add_row_products(SharedTile<T> left, SharedTile<T> right, int spacing, int used,
                                           int depth, bool allow_tf32) {
    if constexpr (std::is_same_v<T, float>) {
      if (!allow_tf32) return add_exact_row_products(left, right, spacing, used, depth);
    }
    DISCOSPHERE_UNROLL_TWICE
    for (int k = 0; k < depth; k += kStepDepth<T>) {
      Values<Words, M> lefts;
      DISCOSPHERE_UNROLL
      for (int m = 0; m < M; ++m) lefts[m] = load_rows(left.from(m * kSquareSide, k));
      DISCOSPHERE_UNROLL
      for (int n = 0; n < N; ++n) {
        if (n >= used) continue;
        const Words words = load_rows(right.from(n * spacing, k));
        DISCOSPHERE_UNROLL
        for (int m = 0; m < M; ++m) multiply_square<T>(rows[m][n], lefts[m], words);
      }
    }
  }

  // Square n += (left's first columns)ᵀ · right's columns from 16 n on.
  template <class T>
  DISCOSPHERE_DEVICE void add_column_products(SharedTile<T> left, SharedTile<T> right, int used, int depth,
                                              bool allow_tf32) {
    static_assert(M == 1);
    if constexpr (std::is_same_v<T, float>) {
      if (!allow_tf32) return add_exact_column_products(left, right, used, depth);
    }
    DISCOSPHERE_KEEP_ROLLED
    for (int k = 0; k < depth; k += kStepDepth<T>) {
      const Words words = load_columns(left.from(k));
      DISCOSPHERE_UNROLL
      for (int n = 0; n < N; ++n) {
        if (n < used) multiply_square<T>(rows[0][n], words, load_columns(right.from(k, n * kSquareSide)));
      }
    }
  }

 private:
  DISCOSPHERE_DEVICE void add_exact_row_products(SharedTile<float> left, SharedTile<float> right, int spacing,
                                                 int used, int depth) {
    left = left.from(Square::row(0));
    right = right.from(Square::column(0));
    DISCOSPHERE_KEEP_ROLLED
    for (int k = 0; k < depth; k += kPack<float>) {
      Values<Pack<float>, 2 * M> lefts;
      DISCOSPHERE_UNROLL
      for (int line = 0; line < 2 * M; ++line) lefts[line] = load<kPack<float>>(left.at(8 * line, k));
      DISCOSPHERE_UNROLL
      for (int line = 0; line < 4 * N; ++line) {
        const int n = line / 4;
        const int i = line % 4 / 2 * 4 + line % 2;  // the column's number in the upper row
        if (n >= used) continue;
        const Pack<float> factor = load<kPack<float>>(right.at(n * spacing + Square::column(i, 0), k));
        DISCOSPHERE_UNROLL
        for (int r = 0; r < 2 * M; ++r) {
          float& sum = rows[r / 2][n][i + r % 2 * 2];
          DISCOSPHERE_UNROLL
          for (int term = 0; term < kPack<float>; ++term) sum += lefts[r][term] * factor[term];
        }
      }
    }
  }

  DISCOSPHERE_DEVICE void add_exact_column_products(SharedTile<float> left, SharedTile<float> right, int used,
                                                    int depth) {
    left = left.from(0, Square::row(0));
    right = right.from(0, Square::column(0));
    DISCOSPHERE_UNROLL_TWICE
    for (int k = 0; k < depth; ++k) {
      const Values<float, 2> lefts{load_one(left.at(k, 0)), load_one(left.at(k, 8))};
      DISCOSPHERE_UNROLL
      for (int part = 0; part < 2 * N; ++part) {
        if (part / 2 >= used) continue;
        const auto pair = with_bits_of<Values<float, 2>>(load_64(right.at(k, 8 * part)));
        DISCOSPHERE_UNROLL
        for (int i = 0; i < 4; ++i) rows[0][part / 2][part % 2 * 4 + i] += lefts[i / 2] * pair[i % 2];
      }
    }
  }
};

}  // namespace discosphere::detail::gpu
