// Applies a flat stencil to a tile of target points, with channels in the vector lanes. Each point has its
// own values, so the sums of one point share them, over a few vectors of its channels.
#if defined(DISCOSPHERE_DISCO_POINT_GATHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_POINT_GATHER_INL_H
#undef DISCOSPHERE_DISCO_POINT_GATHER_INL_H
#else
#define DISCOSPHERE_DISCO_POINT_GATHER_INL_H
#endif

#include <discosphere/basis/flat_stencil.h>
#include <discosphere/simd/simd-inl.h>
#include <discosphere/support/integer.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

inline constexpr int kVectorsAtOnce = 4;

// The inner loop holds vectors × functions sums, and the smaller of its two sets of factors.
constexpr int functions_at_once(int vectors) { return std::min((kRegisters - 4) / vectors, 9); }

template <class T>
struct PointTaps {
  const T* const* rows;  // [tap]: the source point's channels
  int64_t count;
  const T* values;                 // [tap][k]
  const FunctionImage* functions;  // [k]
};

// Functions from `first` on, for the vectors from `channel` on. `out` is [vector][k][lane], except that the
// last vector's functions lie `last_width` apart.
template <int Vectors, int Functions, class T>
HWY_NOINLINE void sum_point_taps(const PointTaps<T>& taps, int64_t basis_size, int64_t first, int64_t channel,
                                 int64_t last_width, T* out) {
  Vector<T> sum[Vectors][Functions];
  const T* values[Functions];
  DISCOSPHERE_UNROLL
  for (int k = 0; k < Functions; ++k) {
    values[k] = taps.values + taps.functions[first + k].function;
    DISCOSPHERE_UNROLL
    for (int v = 0; v < Vectors; ++v) sum[v][k] = hn::Zero(kTag<T>);
  }

  for (int64_t tap = 0, at = 0; tap < taps.count; ++tap, at += basis_size) {
    const T* const row = taps.rows[tap] + channel;
    if constexpr (Functions < Vectors) {
      Vector<T> factor[Functions];
      DISCOSPHERE_UNROLL
      for (int k = 0; k < Functions; ++k) factor[k] = broadcast(values[k][at]);
      DISCOSPHERE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        const Vector<T> source = load(row + v * kLanes<T>);
        DISCOSPHERE_UNROLL
        for (int k = 0; k < Functions; ++k) sum[v][k] = hn::MulAdd(factor[k], source, sum[v][k]);
      }
    } else {
      Vector<T> source[Vectors];
      DISCOSPHERE_UNROLL
      for (int v = 0; v < Vectors; ++v) source[v] = load(row + v * kLanes<T>);
      DISCOSPHERE_UNROLL
      for (int k = 0; k < Functions; ++k) {
        const Vector<T> factor = broadcast(values[k][at]);
        DISCOSPHERE_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[v][k] = hn::MulAdd(factor, source[v], sum[v][k]);
      }
    }
  }

  // A partial vector spills into the next function's place, which is stored after it.
  DISCOSPHERE_UNROLL
  for (int k = 0; k < Functions; ++k) {
    const Vector<T> sign = broadcast(static_cast<T>(taps.functions[first + k].sign));
    DISCOSPHERE_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      store(hn::Mul(sign, sum[v][k]),
            out + v * basis_size * kLanes<T> + (first + k) * (v + 1 == Vectors ? last_width : kLanes<T>));
    }
  }
}

// A source field of T, in which every vector that a gather loads is there to be read.
template <class T>
struct SourceRows {
  const T* data;
  int64_t stride;  // from point to point
  int64_t points;  // per sample
};

template <class T>
class PointGather {
 public:
  PointGather(const FlatStencil& stencil, bool adjoint, const std::vector<T>& values, SourceRows<T> source)
      : stencil_(stencil),
        neighbors_(stencil.neighbors(adjoint)),
        view_(neighbors_.view()),
        values_(values.data()),
        source_(source),
        zeros_(source.stride) {}

  // The tile holds the targets that are visited in these steps.
  void select(int64_t sample, Range steps) {
    int64_t taps = 0;
    for (int64_t step = steps.begin; step < steps.end; ++step)
      taps += neighbors_.taps_of(neighbors_.visited(step));
    if (taps > std::ssize(rows_)) rows_.resize(taps);

    const T* const data = source_.data + sample * source_.points * source_.stride;
    const T** row = rows_.data();
    points_.clear();
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      const int64_t target = neighbors_.visited(step);
      const Disk& disk = view_.disk_of(target);
      points_.push_back({row, disk.taps, values_ + disk.first_tap * stencil_.basis_size(),
                         stencil_.mirrors().under(view_.images[target].mirrors)});
      for (const PointRun& run : std::span(neighbors_.runs).subspan(disk.first_run, disk.runs))
        row = list_rows(view_.place(run, view_.images[target], disk.turns), data, row);
    }
  }

  bool has_taps(int64_t point) const { return points_[point].count > 0; }

  // A row for each point, with the columns of TileGather and one spare vector.
  void gather(Range channels, T* rows, int64_t row_stride) const {
    const int64_t size = stencil_.basis_size();
    const int64_t vectors = ceil_div(channels.size(), kLanes<T>);
    const int64_t step = even_step(vectors, kVectorsAtOnce) * kLanes<T>;
    for (int64_t c = 0; c < channels.size(); c += step) {
      const int64_t width = std::min(step, channels.size() - c);
      with_constant<kVectorsAtOnce>(ceil_div(width, kLanes<T>), [&](auto count) HWY_ATTR {
        gather_vectors<count()>(channels.begin + c, width - (count() - 1) * kLanes<T>, rows + c * size,
                                row_stride);
      });
    }
  }

 private:
  HWY_INLINE const T** list_rows(PlacedRun run, const T* data, const T** row) const {
    const int64_t stride = source_.stride;
    const int64_t last = run.position + (run.length - 1) * run.step;
    if (view_.order == nullptr && last >= 0 && last < run.count) {
      const T* const first = data + (run.start + run.position) * stride;
      for (int64_t n = 0; n < run.length; ++n) *row++ = first + n * run.step * stride;
      return row;
    }
    while (run.length > 0) {
      const int64_t point = view_.numbered(run.take());
      *row++ = point < 0 ? zeros_.data() : data + point * stride;
    }
    return row;
  }

  template <int Vectors>
  void gather_vectors(int64_t channel, int64_t last_width, T* rows, int64_t row_stride) const {
    constexpr int kMost = functions_at_once(Vectors);
    const int64_t size = stencil_.basis_size();
    const int64_t functions = even_step(size, kMost);
    for (const PointTaps<T>& taps : points_) {
      for (int64_t k = 0; k < size; k += functions) {
        with_constant<kMost>(std::min(functions, size - k), [&](auto count) HWY_ATTR {
          sum_point_taps<Vectors, count(), T>(taps, size, k, channel, last_width, rows);
        });
      }
      rows += row_stride;
    }
  }

  const FlatStencil& stencil_;
  const Neighborhood& neighbors_;
  NeighborView view_;
  const T* values_;
  SourceRows<T> source_;
  std::vector<T> zeros_;  // in place of a point that another rank has
  std::vector<const T*> rows_;
  std::vector<PointTaps<T>> points_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
