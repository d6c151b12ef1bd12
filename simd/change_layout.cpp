#include <discosphere/simd/change_layout.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/simd/change_layout.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/simd/transpose-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// So many points of every channel stay in cache while both sides are gone through in order.
constexpr int64_t kPiecePoints = 256;

// to[column · to_stride + row] = from[row · from_stride + column]
template <class T, class Codec>
HWY_NOINLINE void transpose_matrix(const typename Codec::Stored* from, int64_t from_stride, int64_t rows,
                                   int64_t columns, typename Codec::Stored* to, int64_t to_stride,
                                   bool rows_first) {
  const auto move_square = [&](int64_t row, int64_t column) HWY_ATTR {
    T square[kLanes<T> * kLanes<T>];
    const int64_t height = std::min(kLanes<T>, rows - row);
    const int64_t width = std::min(kLanes<T>, columns - column);
    read_transposed<T, Codec>(from + row * from_stride + column, from_stride, height, width, square,
                              kLanes<T>);
    for (int64_t i = 0; i < width; ++i) {
      auto* const line = to + (column + i) * to_stride + row;
      if (height == kLanes<T>) {
        Codec::write(load(square + i * kLanes<T>), line);
      } else {
        write_first<T, Codec>(load(square + i * kLanes<T>), line, height);
      }
    }
  };
  for (int64_t outer = 0; outer < (rows_first ? columns : rows); outer += kLanes<T>) {
    for (int64_t inner = 0; inner < (rows_first ? rows : columns); inner += kLanes<T>)
      move_square(rows_first ? inner : outer, rows_first ? outer : inner);
  }
}

template <class T>
void change_layout_as(const ConstField& shape, const void* from, void* to, bool to_planes,
                      const Executor& executor) {
  const int64_t points = shape.nlat * shape.nlon;
  const int64_t channels = shape.channels;
  const int64_t pieces = ceil_div(points, kPiecePoints);
  for_ranges(executor, shape.batch * pieces, [&](Range range) HWY_ATTR {
    with_codec<T>(shape.element, [&]<class Codec>(Codec) HWY_ATTR {
      const auto* const source = static_cast<const typename Codec::Stored*>(from);
      auto* const target = static_cast<typename Codec::Stored*>(to);
      for (int64_t piece = range.begin; piece < range.end; ++piece) {
        const int64_t first = piece % pieces * kPiecePoints;
        const int64_t count = std::min(kPiecePoints, points - first);
        const int64_t in_planes = piece / pieces * points * channels + first;
        const int64_t in_field = (piece / pieces * points + first) * channels;
        if (to_planes) {
          transpose_matrix<T, Codec>(source + in_field, channels, count, channels, target + in_planes, points,
                                     /*rows_first=*/true);
        } else {
          transpose_matrix<T, Codec>(source + in_planes, points, channels, count, target + in_field, channels,
                                     /*rows_first=*/false);
        }
      }
    });
  });
}

}  // namespace

void change_layout(const ConstField& shape, const void* from, void* to, bool to_planes,
                   const Executor& executor) {
  if (shape.element == Element::Float64)
    return change_layout_as<double>(shape, from, to, to_planes, executor);
  change_layout_as<float>(shape, from, to, to_planes, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(change_layout);

void copy_from_planes(const void* planes, Field field, const Executor& executor) {
  const ConstField shape{field.data, field.element, field.batch, field.nlat, field.nlon, field.channels};
  HWY_DYNAMIC_DISPATCH(change_layout)(shape, planes, field.data, /*to_planes=*/false, executor);
}

void copy_to_planes(ConstField field, void* planes, const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(change_layout)(field, field.data, planes, /*to_planes=*/true, executor);
}

}  // namespace discosphere::detail
#endif
