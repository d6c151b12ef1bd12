// Moves points between a field, of any type and layout, and blocks that have channels in the vector lanes.
#if defined(DISCOSPHERE_SIMD_POINTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_POINTS_INL_H
#undef DISCOSPHERE_SIMD_POINTS_INL_H
#else
#define DISCOSPHERE_SIMD_POINTS_INL_H
#endif

#include <discosphere/simd/transpose-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// Where a block of scratch keeps vector v of row r: at data + r · row_stride + v · vector_stride.
template <class T>
struct Block {
  T* data;
  int64_t row_stride;
  int64_t vector_stride = kLanes<std::remove_const_t<T>>;
};

template <class T, class Codec>
HWY_NOINLINE void read_planes(const typename Codec::Stored* from, int64_t plane, int64_t count, int64_t width,
                              Block<T> block) {
  for (int64_t c = 0; c < width; c += kLanes<T>, block.data += block.vector_stride) {
    read_transposed<T, Codec>(from + c * plane, plane, std::min(kLanes<T>, width - c), count, block.data,
                              block.row_stride);
  }
}

template <class T, class Codec>
HWY_NOINLINE void write_planes(typename Codec::Stored* to, int64_t plane, int64_t count, int64_t width,
                               Block<const T> block, const T* bias) {
  for (int64_t c = 0; c < width; c += kLanes<T>, block.data += block.vector_stride) {
    const int64_t channels = std::min(kLanes<T>, width - c);
    const Vector<T> offsets = bias ? read_first<T>(bias + c, channels) : hn::Zero(kTag<T>);
    for (int64_t first = 0; first < count; first += kLanes<T>) {
      const int64_t points = std::min(kLanes<T>, count - first);
      Vector<T> rows[kLanes<T>];
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n)
        rows[n] = n < points ? hn::Add(load(block.data + (first + n) * block.row_stride), offsets) : offsets;
      transpose<T>(rows);
      write_rows<T, Codec>(rows, channels, points, [&](int64_t i) { return to + (c + i) * plane + first; });
    }
  }
}

// Copies `width` channels of `count` consecutive points into a block, padding the last vector with zeros.
template <class T>
void read_points(const ConstField& field, const std::byte* first, int64_t count, int64_t width,
                 Block<T> block) {
  with_codec<T>(field.element, [&, stride = field.channels]<class Codec>(Codec) HWY_ATTR {
    const auto* from = reinterpret_cast<const typename Codec::Stored*>(first);
    if (field.in_planes) return read_planes<T, Codec>(from, field.nlat * field.nlon, count, width, block);
    for (int64_t point = 0; point < count; ++point, from += stride) {
      T* to = block.data + point * block.row_stride;
      int64_t c = 0;
      for (; c + kLanes<T> <= width; c += kLanes<T>, to += block.vector_stride)
        store(Codec::read(from + c), to);
      if (c < width) store(read_first<T, Codec>(from + c, width - c), to);
    }
  });
}

// The reverse, adding `bias` unless it is null.
template <class T>
void write_points(const Field& field, std::byte* first, int64_t count, int64_t width, Block<const T> block,
                  const T* bias) {
  with_codec<T>(field.element, [&, stride = field.channels]<class Codec>(Codec) HWY_ATTR {
    auto* to = reinterpret_cast<typename Codec::Stored*>(first);
    if (field.in_planes)
      return write_planes<T, Codec>(to, field.nlat * field.nlon, count, width, block, bias);
    for (int64_t point = 0; point < count; ++point, to += stride) {
      const T* from = block.data + point * block.row_stride;
      int64_t c = 0;
      for (; c + kLanes<T> <= width; c += kLanes<T>, from += block.vector_stride) {
        Codec::write(bias ? hn::Add(load(from), load(bias + c)) : load(from), to + c);
      }
      if (c == width) continue;
      const Vector<T> last = bias ? hn::Add(load(from), read_first<T>(bias + c, width - c)) : load(from);
      write_first<T, Codec>(last, to + c, width - c);
    }
  });
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
