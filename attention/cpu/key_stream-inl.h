// A tile is one vector's worth of consecutive queries on a ring. They share almost all their keys, so they
// meet the union of their runs together, a chunk at a time, under a mask.
//
// The mask gives a pair a weight of 0, which does not cancel a NaN or an infinity. So a tile whose results
// are not finite is done again with one query at a time, which then meets only its own keys.
#if defined(DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H
#undef DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H
#else
#define DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H
#endif

#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/simd/simd-inl.h>

#include <limits>
#include <vector>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// Eight independent sums hide the latency of a multiply-add.
inline constexpr int kKeysAtOnce = 8;
// A chunk's scores, and one head of its keys and values, stay in L1.
inline constexpr int64_t kChunkKeys = 64;

struct QueryTile {
  int64_t sample;
  int64_t ring;
  int64_t first;
  int64_t count;

  QueryTile only(int64_t query) const { return {sample, ring, first + query, 1}; }
};

// A tile is read column by column, which the processor does not see coming.
HWY_INLINE void prefetch_next(const ConstField& field, const QueryTile& tile) {
  const std::byte* next = field.at(tile.sample, tile.ring, tile.first + tile.count);
  const int64_t bytes =
      std::min<int64_t>(tile.count * field.point_bytes(), field.at(field.batch, 0, 0) - next);
  for (int64_t line = 0; line < bytes; line += 64) __builtin_prefetch(next + line, 0, 2);
}

// Numbers the tiles of a batch in memory order.
template <class T>
class QueryTiles {
 public:
  explicit QueryTiles(const AttentionInputs& inputs)
      : footprint_(*inputs.plan->footprint),
        query_(inputs.query),
        per_ring_(ceil_div(query_.nlon, kLanes<T>)) {}

  QueryTile operator[](int64_t tile) const {
    const int64_t first = tile % per_ring_ * kLanes<T>;
    return {tile / per_ring_ / query_.nlat, tile / per_ring_ % query_.nlat, first,
            std::min(kLanes<T>, query_.nlon - first)};
  }

  std::vector<Range> split(int64_t parts) const {
    constexpr int64_t kTileOverheadInKeys = 16;
    std::vector<double> costs;
    for (int64_t ring = 0; ring < query_.nlat; ++ring) {
      const int64_t spread = std::ssize(footprint_.arcs(ring)) * (kLanes<T> - 1) * footprint_.shift();
      const int64_t keys = (footprint_.ring_taps(ring) + spread) / footprint_.phases();
      costs.push_back(static_cast<double>(keys + kTileOverheadInKeys));
    }
    return split_by_cost(query_.batch * query_.nlat * per_ring_, parts,
                         [&](int64_t tile) { return costs[tile / per_ring_ % query_.nlat]; });
  }

 private:
  const Footprint& footprint_;
  ConstField query_;
  int64_t per_ring_;
};

template <class T>
struct KeyChunk {
  int64_t count = 0;
  // Counted over the whole batch. Up to a multiple of kKeysAtOnce, the last one repeats.
  int64_t points[kChunkKeys];
  // These multiply the exponentials. Added to a large score, their logarithms would be rounded away.
  T areas[kChunkKeys];
  // 0 for the queries that reach the key, and −∞ for the others.
  alignas(64) T mask[kChunkKeys * kLanes<T>];
};

template <class T>
class KeyStream {
 public:
  explicit KeyStream(const AttentionPlan& plan)
      : footprint_(*plan.footprint), weights_(plan.spec.in_grid.weights()) {}

  void start(const QueryTile& tile) {
    const int64_t phase = tile.first % footprint_.phases();
    if (tile.ring != ring_ || phase != phase_ || tile.count != count_)
      find_spans(tile.ring, phase, tile.count);
    sample_ = tile.sample;
    shift_ = tile.first / footprint_.phases() * footprint_.shift();
    span_ = 0;
    position_ = 0;
  }

  // The chunks' areas are relative to this, the tile's largest, so that T holds those of any grid.
  double area_unit() const { return area_unit_; }

  // How many the tile has.
  int64_t chunks() const {
    int64_t keys = 0;
    for (const Span& span : spans_) keys += span.length;
    return ceil_div(keys, kChunkKeys);
  }

  // False once the tile's keys are used up.
  bool next(KeyChunk<T>& chunk) {
    const auto [nlat, nlon] = footprint_.source();
    const Vector<T> never = broadcast(-std::numeric_limits<T>::infinity());
    int64_t count = 0;
    while (count < kChunkKeys && span_ < spans_.size()) {
      const Span& span = spans_[span_];
      const int64_t ring_start = (sample_ * nlat + span.ring) * nlon;
      const int64_t stop = std::min(span.length, position_ + kChunkKeys - count);
      int64_t point = wrap(span.first + shift_ + position_, nlon);
      for (int64_t position = position_; position < stop; ++position, ++count) {
        const Vector<T> here = broadcast(static_cast<T>(position));
        const auto reached = hn::And(hn::Le(load(span.begin), here), hn::Lt(here, load(span.end)));
        store(hn::IfThenZeroElse(reached, never), chunk.mask + count * kLanes<T>);
        chunk.areas[count] = span.area;
        chunk.points[count] = ring_start + point;
        point = point + 1 == nlon ? 0 : point + 1;
      }
      position_ = stop == span.length ? 0 : stop;
      span_ += stop == span.length ? 1 : 0;
    }
    chunk.count = count;
    for (int64_t key = count; key % kKeysAtOnce != 0; ++key) {
      chunk.points[key] = chunk.points[count - 1];
      store(never, chunk.mask + key * kLanes<T>);
    }
    return count > 0;
  }

 private:
  // The union of the tile's runs on one ring. Near a pole it goes round more than once; each query
  // still meets each key once.
  struct Span {
    int64_t ring;
    int64_t first;
    int64_t length;
    T area;
    T begin[kLanes<T>];  // each query's run, as positions in the span
    T end[kLanes<T>];
  };

  void find_spans(int64_t ring, int64_t phase, int64_t count) {
    ring_ = ring;
    phase_ = phase;
    count_ = count;
    spans_.clear();
    area_unit_ = 0;
    for (const Arc& arc : footprint_.arcs(ring)) area_unit_ = std::max(area_unit_, weights_[arc.source_ring]);
    for (const Arc& arc : footprint_.arcs(ring)) {
      Span span{arc.source_ring,
                footprint_.run(arc, phase).first,
                0,
                static_cast<T>(weights_[arc.source_ring] / area_unit_),
                {},
                {}};
      for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
        const Run run = footprint_.run(arc, phase + std::min(lane, count - 1));
        span.length = run.first + run.length - span.first;
        span.begin[lane] = static_cast<T>(run.first - span.first);
        span.end[lane] = static_cast<T>(span.length);
      }
      if (span.length > 0) spans_.push_back(span);
    }
  }

  const Footprint& footprint_;
  const std::vector<double>& weights_;
  double area_unit_ = 0;

  int64_t ring_ = -1;
  int64_t phase_ = 0;
  int64_t count_ = 0;
  std::vector<Span> spans_;

  int64_t sample_ = 0;
  int64_t shift_ = 0;
  size_t span_ = 0;
  int64_t position_ = 0;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
