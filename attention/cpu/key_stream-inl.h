// The queries of a tile share most of their keys, so they meet the union of those together, a chunk at a
// time, under a mask.
//
// The mask gives a pair a weight of 0, which does not cancel a NaN or an infinity. So a tile whose results
// are not finite is done again with one query at a time, which then meets only its own keys.
//
// Keys that the layer's own mask hides are left out of the chunks.
#if defined(DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H
#undef DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H
#else
#define DISCOSPHERE_ATTENTION_KEY_STREAM_INL_H
#endif

#include <discosphere/attention/cpu/query_tiles-inl.h>

#include <limits>
#include <vector>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// Eight independent sums hide the latency of a multiply-add.
inline constexpr int kKeysAtOnce = 8;
// A chunk's scores, and one head of its keys and values, stay in L1.
inline constexpr int64_t kChunkKeys = 64;

template <class T>
struct KeyChunk {
  int64_t count = 0;
  // Counted over the whole batch. Up to a multiple of kKeysAtOnce, the last one repeats.
  int64_t points[kChunkKeys];
  // These multiply the exponentials. Added to a large score, their logarithms would be rounded away.
  T areas[kChunkKeys];
  // 0 for the queries that reach the key, and −∞ for the others.
  alignas(64) T mask[kChunkKeys * kLanes<T>];

  // Sets the count, and pads. Returns whether the chunk holds any key.
  bool close_at(int64_t keys) {
    count = keys;
    for (int64_t key = count; key % kKeysAtOnce != 0; ++key) {
      points[key] = points[count - 1];
      store(broadcast(-std::numeric_limits<T>::infinity()), mask + key * kLanes<T>);
    }
    return count > 0;
  }
};

// Fills a tile's chunks from the runs of a footprint.
template <class T>
class RingKeys {
 public:
  RingKeys(const AttentionPlan& plan, const bool* valid)
      : footprint_(*plan.footprint), weights_(plan.spec.in_grid.weights()), valid_(valid) {}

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

  // How many chunks the tile has.
  int64_t chunks() const {
    int64_t keys = 0;
    for (const Span& span : spans_) keys += valid_ == nullptr ? span.length : valid_keys(span);
    return ceil_div(keys, kChunkKeys);
  }

  // False once the tile's keys are used up.
  bool next(KeyChunk<T>& chunk) { return valid_ == nullptr ? fill<false>(chunk) : fill<true>(chunk); }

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

  template <bool Masked>
  bool fill(KeyChunk<T>& chunk) {
    const auto [nlat, nlon] = footprint_.source();
    const Vector<T> never = broadcast(-std::numeric_limits<T>::infinity());
    int64_t count = 0;
    while (count < kChunkKeys && span_ < spans_.size()) {
      const Span& span = spans_[span_];
      const int64_t ring_start = (sample_ * nlat + span.ring) * nlon;
      const int64_t stop = std::min(span.length, position_ + kChunkKeys - count);
      int64_t point = wrap(span.first + shift_ + position_, nlon);
      for (int64_t position = position_; position < stop; ++position) {
        const Vector<T> here = broadcast(static_cast<T>(position));
        const auto reached = hn::And(hn::Le(load(span.begin), here), hn::Lt(here, load(span.end)));
        store(hn::IfThenZeroElse(reached, never), chunk.mask + count * kLanes<T>);
        chunk.areas[count] = span.area;
        chunk.points[count] = ring_start + point;
        count += !Masked || valid_[ring_start + point] ? 1 : 0;
        point = point + 1 == nlon ? 0 : point + 1;
      }
      position_ = stop == span.length ? 0 : stop;
      span_ += stop == span.length ? 1 : 0;
    }
    return chunk.close_at(count);
  }

  int64_t valid_keys(const Span& span) const {
    const auto [nlat, nlon] = footprint_.source();
    const bool* const ring = valid_ + (sample_ * nlat + span.ring) * nlon;
    int64_t keys = 0;
    for (int64_t n = 0, point = wrap(span.first + shift_, nlon); n < span.length; ++n) {
      keys += ring[point] ? 1 : 0;
      point = point + 1 == nlon ? 0 : point + 1;
    }
    return keys;
  }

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
  const bool* valid_;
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

// The same from the lists of a flat layer.
template <class T>
class ListedKeys {
 public:
  ListedKeys(const AttentionPlan& plan, const bool* valid)
      : patches_(plan.query_patches(kLanes<T>)), points_(grid_points(plan.spec.in_grid)), valid_(valid) {
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) lane_bits_[lane] = Bits{1} << lane;
  }

  void start(const QueryTile& tile) {
    keys_ = patches_.keys_of(tile.ring);
    first_point_ = tile.sample * points_.size();
    only_ = tile.count == 1 ? 1U << tile.first : 0;
    position_ = 0;
  }

  double area_unit() const { return keys_.largest_area; }

  int64_t chunks() const {
    if (only_ == 0 && valid_ == nullptr) return ceil_div(std::ssize(keys_.points), kChunkKeys);
    int64_t keys = 0;
    for (size_t position = 0; position < keys_.points.size(); ++position) keys += is_met(position) ? 1 : 0;
    return ceil_div(keys, kChunkKeys);
  }

  bool next(KeyChunk<T>& chunk) {
    const hn::RebindToUnsigned<hn::ScalableTag<T>> tag;
    const Vector<T> never = broadcast(-std::numeric_limits<T>::infinity());
    const double* const areas = points_.areas().data();
    const double per_unit = 1 / area_unit();
    int64_t count = 0;
    for (; count < kChunkKeys && position_ < keys_.points.size(); ++position_) {
      if (!is_met(position_)) continue;
      const Bits queries = only_ != 0 ? ~Bits{0} : keys_.queries[position_];
      const auto reached = hn::TestBit(hn::Set(tag, queries), hn::LoadU(tag, lane_bits_));
      store(hn::IfThenZeroElse(hn::RebindMask(kTag<T>, reached), never), chunk.mask + count * kLanes<T>);
      chunk.areas[count] = static_cast<T>(areas[keys_.points[position_]] * per_unit);
      chunk.points[count++] = first_point_ + keys_.points[position_];
    }
    return chunk.close_at(count);
  }

 private:
  using Bits = hwy::MakeUnsigned<T>;

  bool is_met(size_t position) const {
    return (only_ == 0 || (keys_.queries[position] & only_) != 0) &&
           (valid_ == nullptr || valid_[first_point_ + keys_.points[position]]);
  }

  const QueryPatches& patches_;
  const Points& points_;
  const bool* valid_;
  Bits lane_bits_[kLanes<T>];
  TileKeys keys_{};
  int64_t first_point_ = 0;
  unsigned only_ = 0;  // the bit of a query that runs alone
  size_t position_ = 0;
};

template <class T>
class KeyStream {
 public:
  explicit KeyStream(const AttentionInputs& inputs) {
    if (inputs.plan->is_flat()) {
      listed_.emplace(*inputs.plan, inputs.valid);
    } else {
      rings_.emplace(*inputs.plan, inputs.valid);
    }
  }

  void start(const QueryTile& tile) { listed_ ? listed_->start(tile) : rings_->start(tile); }
  double area_unit() const { return listed_ ? listed_->area_unit() : rings_->area_unit(); }
  int64_t chunks() const { return listed_ ? listed_->chunks() : rings_->chunks(); }
  bool next(KeyChunk<T>& chunk) { return listed_ ? listed_->next(chunk) : rings_->next(chunk); }

 private:
  std::optional<RingKeys<T>> rings_;
  std::optional<ListedKeys<T>> listed_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
