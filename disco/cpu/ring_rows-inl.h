// Moves a ring between a field, of any type and layout, and rows that have longitudes in the vector lanes.
#if defined(DISCOSPHERE_DISCO_RING_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_RING_ROWS_INL_H
#undef DISCOSPHERE_DISCO_RING_ROWS_INL_H
#else
#define DISCOSPHERE_DISCO_RING_ROWS_INL_H
#endif

#include <discosphere/simd/transpose-inl.h>
#include <discosphere/support/scratch.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// Point p of channel c is at data + c · channel_stride + (p mod phases) · row_stride + p / phases.
template <class T>
struct RingRows {
  T* data;
  int64_t channels;
  int64_t channel_stride;
  int64_t phases;
  int64_t row_stride;

  T* row(int64_t channel, int64_t phase) const {
    return data + channel * channel_stride + phase * row_stride;
  }
};

// Calls visit(a point's place in one channel's rows, its longitude). The compiler can turn the usual stride
// into shuffles.
template <class T, class Visit>
HWY_INLINE void for_each_point(const RingRows<T>& rows, int64_t period, const Visit& visit) {
  for (int64_t i = 0; rows.phases == 2 && i < period; ++i) {
    visit(i, 2 * i);
    visit(rows.row_stride + i, 2 * i + 1);
  }
  for (int64_t phase = 0; rows.phases != 2 && phase < rows.phases; ++phase) {
    for (int64_t i = 0; i < period; ++i) visit(phase * rows.row_stride + i, i * rows.phases + phase);
  }
}

template <class T, class Codec>
HWY_NOINLINE void read_rows_from_planes(const typename Codec::Stored* from, int64_t plane, int64_t nlon,
                                        const RingRows<T> rows) {
  const int64_t period = nlon / rows.phases;
  const Scratch<T> line(round_up(nlon, kLanes<T>));
  for (int64_t c = 0; c < rows.channels; ++c, from += plane) {
    T* const own = rows.row(c, 0);
    T* const to = rows.phases == 1 ? own : line.data();
    int64_t p = 0;
    for (; p + kLanes<T> <= nlon; p += kLanes<T>) store(Codec::read(from + p), to + p);
    if (p < nlon) store(read_first<T, Codec>(from + p, nlon - p), to + p);
    if (rows.phases == 1) continue;
    for (int64_t phase = 0; phase < rows.phases; ++phase)
      store(hn::Zero(kTag<T>), rows.row(c, phase) + round_up(period, kLanes<T>) - kLanes<T>);
    for_each_point(rows, period, [&](int64_t place, int64_t point) { own[place] = to[point]; });
  }
}

template <class T, class Codec>
HWY_NOINLINE void write_rows_to_planes(const RingRows<T> rows, const T* bias, typename Codec::Stored* to,
                                       int64_t plane, int64_t nlon) {
  const Scratch<T> line(round_up(nlon, kLanes<T>));
  for (int64_t c = 0; c < rows.channels; ++c, to += plane) {
    T* const own = rows.row(c, 0);
    T* const from = rows.phases == 1 ? own : line.data();
    if (rows.phases > 1)
      for_each_point(rows, nlon / rows.phases,
                     [&](int64_t place, int64_t point) { from[point] = own[place]; });
    const Vector<T> offset = broadcast(bias ? bias[c] : T{0});
    int64_t p = 0;
    for (; p + kLanes<T> <= nlon; p += kLanes<T>) Codec::write(hn::Add(load(from + p), offset), to + p);
    if (p < nlon) write_first<T, Codec>(hn::Add(load(from + p), offset), to + p, nlon - p);
  }
}

// Calls move(its first point, its points, where it goes in channel 0's rows) for each vector of each phase.
template <class T, class Move>
HWY_INLINE void for_each_vector(const RingRows<T>& rows, int64_t period, const Move& move) {
  for (int64_t first = 0; first < period; first += kLanes<T>) {
    for (int64_t phase = 0; phase < rows.phases; ++phase)
      move(first * rows.phases + phase, std::min(kLanes<T>, period - first), rows.row(0, phase) + first);
  }
}

// A row's last vector ends in zeros.
template <class T>
void read_ring_rows(const ConstField& field, const std::byte* ring, const RingRows<T> rows) {
  with_codec<T>(field.element, [&, stride = field.channels]<class Codec>(Codec) HWY_ATTR {
    const auto* const from = reinterpret_cast<const typename Codec::Stored*>(ring);
    if (field.in_planes)
      return read_rows_from_planes<T, Codec>(from, field.nlat * field.nlon, field.nlon, rows);
    for_each_vector(rows, field.nlon / rows.phases, [=](int64_t point, int64_t count, T* to) HWY_ATTR {
      read_transposed<T, Codec>(from + point * stride, rows.phases * stride, count, rows.channels, to,
                                rows.channel_stride);
    });
  });
}

// Adds `bias` unless it is null.
template <class T>
void write_ring_rows(const RingRows<T> rows, const T* bias, const Field& field, std::byte* ring) {
  with_codec<T>(field.element, [&, stride = field.channels]<class Codec>(Codec) HWY_ATTR {
    auto* const to = reinterpret_cast<typename Codec::Stored*>(ring);
    if (field.in_planes)
      return write_rows_to_planes<T, Codec>(rows, bias, to, field.nlat * field.nlon, field.nlon);
    for_each_vector(rows, field.nlon / rows.phases,
                    [=](int64_t point, int64_t count, const T* from) HWY_ATTR {
                      write_transposed<T, Codec>(from, rows.channel_stride, count, rows.channels,
                                                 to + point * stride, rows.phases * stride, bias);
                    });
  });
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
