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

// Separating even from odd lanes rotates the bits of (row, lane) by one place, so log₂(lanes) rounds
// exchange row and lane.
template <class T>
HWY_INLINE void transpose([[maybe_unused]] Vector<T> (&rows)[kLanes<T>]) {
#if HWY_TARGET != HWY_SCALAR
  constexpr int kHalf = kLanes<T> / 2;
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

// The reverse, adding bias[c] unless `bias` is null.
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
    if (count == kLanes<T> && columns == kLanes<T>) {
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n) Codec::write(rows[n], row(n) + c);
    } else {
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n) {
        if (n < count) write_first<T, Codec>(rows[n], row(n) + c, columns);
      }
    }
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
