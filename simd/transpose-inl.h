// Moves data between channels-last memory and blocks that have points in the vector lanes.
#if defined(DISCOSPHERE_SIMD_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_TRANSPOSE_INL_H
#undef DISCOSPHERE_SIMD_TRANSPOSE_INL_H
#else
#define DISCOSPHERE_SIMD_TRANSPOSE_INL_H
#endif

#include <discosphere/simd/simd-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

template <class T>
HWY_INLINE void transpose([[maybe_unused]] Vector<T> (&rows)[kLanes<T>]) {
  [[maybe_unused]] constexpr int kHalf = kLanes<T> / 2;
#if HWY_TARGET == HWY_AVX2
  // Here a shuffle across the two halves of a vector is slow. So the four quarters of the square are each
  // transposed in place, and then two are exchanged.
  DISCOSPHERE_UNROLL
  for (int round = 1; round < kHalf; round *= 2) {
    Vector<T> next[kLanes<T>];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kLanes<T>; i += 2) {
      const int from = i / kHalf * kHalf + i % kHalf / 2;
      next[i] = hn::InterleaveLower(kTag<T>, rows[from], rows[from + kHalf / 2]);
      next[i + 1] = hn::InterleaveUpper(kTag<T>, rows[from], rows[from + kHalf / 2]);
    }
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) rows[i] = next[i];
  }
  DISCOSPHERE_UNROLL
  for (int i = 0; i < kHalf; ++i) {
    const Vector<T> lower = hn::ConcatLowerLower(kTag<T>, rows[i + kHalf], rows[i]);
    rows[i + kHalf] = hn::ConcatUpperUpper(kTag<T>, rows[i + kHalf], rows[i]);
    rows[i] = lower;
  }
#elif HWY_TARGET != HWY_SCALAR
  // Separating even from odd lanes rotates the bits of (row, lane) by one place, so log₂(lanes) rounds
  // exchange row and lane.
  constexpr int kRounds = std::countr_zero(unsigned{kLanes<T>});
  DISCOSPHERE_UNROLL
  for (int round = 0; round < kRounds; ++round) {
    Vector<T> next[kLanes<T>];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kHalf; ++i) {
      next[i] = hn::ConcatEven(kTag<T>, rows[2 * i + 1], rows[2 * i]);
      next[i + kHalf] = hn::ConcatOdd(kTag<T>, rows[2 * i + 1], rows[2 * i]);
    }
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) rows[i] = next[i];
  }
#endif
}

// Lane n of the result is the sum of row n's lanes. It shuffles as transpose does, but adds each pair of
// results, so every round has half as many rows.
template <class T>
HWY_INLINE Vector<T> sum_each(Vector<T> (&rows)[kLanes<T>]) {
#if HWY_TARGET == HWY_AVX2
  constexpr int kHalf = kLanes<T> / 2;
  DISCOSPHERE_UNROLL
  for (int step = kHalf / 2; step > 0; step /= 2) {
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i % kHalf >= step) continue;
      rows[i] = hn::Add(hn::InterleaveLower(kTag<T>, rows[i], rows[i + step]),
                        hn::InterleaveUpper(kTag<T>, rows[i], rows[i + step]));
    }
  }
  rows[0] = hn::Add(hn::ConcatLowerLower(kTag<T>, rows[kHalf], rows[0]),
                    hn::ConcatUpperUpper(kTag<T>, rows[kHalf], rows[0]));
#elif HWY_TARGET != HWY_SCALAR
  DISCOSPHERE_UNROLL
  for (int count = kLanes<T> / 2; count > 0; count /= 2) {
    DISCOSPHERE_UNROLL
    for (int i = 0; i < count; ++i) {
      rows[i] = hn::Add(hn::ConcatEven(kTag<T>, rows[2 * i + 1], rows[2 * i]),
                        hn::ConcatOdd(kTag<T>, rows[2 * i + 1], rows[2 * i]));
    }
  }
#endif
  return rows[0];
}

// Lane n of the vector at to + c · to_stride gets row(n)[c], for c < width and n < count.
// `count` is at most one vector's lanes, and the other lanes get zero.
template <class T, class Codec = PlainCodec<T>, class Row>
HWY_INLINE void read_rows_transposed(const Row& row, int64_t count, int64_t width, T* to, int64_t to_stride) {
  for (int64_t c = 0; c < width; c += kLanes<T>) {
    const int64_t columns = std::min(kLanes<T>, width - c);
    Vector<T> rows[kLanes<T>];
    if (count == kLanes<T> && columns == kLanes<T>) {
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n) rows[n] = Codec::read(row(n) + c);
    } else {
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n) {
        rows[n] = n < count ? read_first<T, Codec>(row(n) + c, columns) : hn::Zero(kTag<T>);
      }
    }
    transpose<T>(rows);
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kLanes<T>; ++i) {
      if (i < columns) store(rows[i], to + (c + i) * to_stride);
    }
  }
}

// The first `columns` lanes of the first `count` rows go to row(n).
template <class T, class Codec, class Row>
HWY_INLINE void write_rows(const Vector<T> (&rows)[kLanes<T>], int64_t count, int64_t columns,
                           const Row& row) {
  if (count == kLanes<T> && columns == kLanes<T>) {
    DISCOSPHERE_UNROLL
    for (int n = 0; n < kLanes<T>; ++n) Codec::write(rows[n], row(n));
  } else {
    DISCOSPHERE_UNROLL
    for (int n = 0; n < kLanes<T>; ++n) {
      if (n < count) write_first<T, Codec>(rows[n], row(n), columns);
    }
  }
}

// The reverse of read_rows_transposed, adding bias[c] unless `bias` is null.
template <class T, class Codec = PlainCodec<T>, class Row>
HWY_INLINE void write_rows_transposed(const T* from, int64_t from_stride, int64_t count, int64_t width,
                                      const Row& row, const T* bias = nullptr) {
  for (int64_t c = 0; c < width; c += kLanes<T>) {
    const int64_t columns = std::min(kLanes<T>, width - c);
    Vector<T> rows[kLanes<T>];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kLanes<T>; ++i)
      rows[i] = i < columns ? load(from + (c + i) * from_stride) : hn::Zero(kTag<T>);
    transpose<T>(rows);
    if (bias) {
      const Vector<T> offsets = read_first<T>(bias + c, columns);
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n) rows[n] = hn::Add(rows[n], offsets);
    }
    write_rows<T, Codec>(rows, count, columns, [&](int64_t n) { return row(n) + c; });
  }
}

// The same two for evenly spaced rows.
template <class T, class Codec = PlainCodec<T>>
HWY_INLINE void read_transposed(const typename Codec::Stored* from, int64_t from_stride, int64_t count,
                                int64_t width, T* to, int64_t to_stride) {
  read_rows_transposed<T, Codec>([=](int64_t n) { return from + n * from_stride; }, count, width, to,
                                 to_stride);
}

template <class T, class Codec = PlainCodec<T>>
HWY_INLINE void write_transposed(const T* from, int64_t from_stride, int64_t count, int64_t width,
                                 typename Codec::Stored* to, int64_t to_stride, const T* bias = nullptr) {
  write_rows_transposed<T, Codec>(
      from, from_stride, count, width, [=](int64_t n) { return to + n * to_stride; }, bias);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
