// The union of the keys of a few consecutive queries, for wide_heads-inl.h. A vector holds one number for
// each of kFewQueries × kFewKeys pairs, with a query's keys in adjacent lanes.
#if defined(DISCOSPHERE_ATTENTION_FEW_QUERIES_KEYS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_ATTENTION_FEW_QUERIES_KEYS_INL_H
#undef DISCOSPHERE_ATTENTION_FEW_QUERIES_KEYS_INL_H
#else
#define DISCOSPHERE_ATTENTION_FEW_QUERIES_KEYS_INL_H
#endif

#include <discosphere/attention/cpu/query_tiles-inl.h>
#include <discosphere/support/scratch.h>

#include <array>
#include <cmath>
#include <vector>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

inline constexpr int kFewKeys = 4;
inline constexpr int kFewQueries = std::max<int>(kLanes<float> / kFewKeys, 1);

// Where the number of a pair is, in an array of vectors of pairs.
HWY_INLINE int64_t pair_at(int64_t query, uint64_t key) {
  return key / kFewKeys * kLanes<float> + query * kFewKeys + key % kFewKeys;
}

// The keys of up to kFewQueries queries.
class FewQueriesKeys {
 public:
  explicit FewQueriesKeys(const AttentionInputs& inputs)
      : footprint_(*inputs.plan->footprint),
        weights_(inputs.plan->spec.in_grid.weights()),
        valid_(inputs.valid) {}

  void select(const QueryTile& queries) {
    const auto [nlat, nlon] = footprint_.source();
    // Neither takes a division where the grids are alike.
    const int64_t periods = footprint_.phases() == 1 ? queries.first : queries.first / footprint_.phases();
    const int64_t phase = queries.first - periods * footprint_.phases();
    Pattern& pattern = patterns_[phase % patterns_.size()];
    if (pattern.ring != queries.ring || pattern.phase != phase || pattern.queries != queries.count)
      find_pattern(queries.ring, phase, queries.count, pattern);
    points_.reserve(pattern.keys + kFewKeys);
    int64_t* point = points_.data();
    for (const Span& span : pattern.spans) {
      const int64_t ring_start = (queries.sample * nlat + span.ring) * nlon;
      int64_t longitude = span.first + periods * footprint_.shift();
      for (int64_t left = span.length; left > 0; longitude = nlon) {
        longitude -= longitude < nlon ? 0 : nlon;
        const int64_t count = std::min(left, nlon - longitude);
        for (int64_t n = 0; n < count; ++n) *point++ = ring_start + longitude + n;
        left -= count;
      }
    }
    count_ = pattern.keys;
    areas_ = pattern.areas.data();
    log_area_unit_ = pattern.log_area_unit;
    if (valid_ != nullptr) leave_out_hidden();
    if (count_ > 0) std::fill_n(&points_[count_], kFewKeys - 1, points_[count_ - 1]);
  }

  int64_t count() const { return count_; }
  // The length of an array of pairs.
  int64_t pairs() const { return ceil_div(count_, kFewKeys) * kLanes<float>; }
  // Counted over the whole batch. Up to a multiple of kFewKeys, the last one repeats.
  const int64_t* points() const { return points_.data(); }
  // For pairs: 0 where the query does not reach the key, and else relative to the largest.
  const float* areas() const { return areas_; }
  float log_area_unit() const { return log_area_unit_; }

 private:
  struct Span {
    int64_t ring;
    int64_t first;
    int64_t length;
  };

  // What the queries of one ring and phase have in common. Spare queries repeat the last one.
  struct Pattern {
    int64_t ring = -1;
    int64_t phase = 0;
    int64_t queries = 0;
    int64_t keys = 0;
    float log_area_unit = 0;
    std::vector<Span> spans;
    std::vector<float> areas;
  };

  HWY_NOINLINE void find_pattern(int64_t ring, int64_t phase, int64_t queries, Pattern& pattern) const {
    double unit = 0;
    for (const Arc& arc : footprint_.arcs(ring)) unit = std::max(unit, weights_[arc.source_ring]);
    pattern = {ring, phase, queries, 0, static_cast<float>(std::log(unit)), {}, {}};
    for (const Arc& arc : footprint_.arcs(ring)) {
      const int64_t first = footprint_.run(arc, phase).first;
      const Run last = footprint_.run(arc, phase + queries - 1);
      const int64_t length = last.first + last.length - first;
      pattern.spans.push_back({arc.source_ring, wrap(first, footprint_.source().nlon), length});
      pattern.areas.resize(ceil_div(pattern.keys + length, kFewKeys) * kFewKeys * kFewQueries);
      const auto area = static_cast<float>(weights_[arc.source_ring] / unit);
      for (int64_t query = 0; query < kFewQueries; ++query) {
        const Run run = footprint_.run(arc, phase + std::min(query, queries - 1));
        for (int64_t n = 0; n < run.length; ++n)
          pattern.areas[pair_at(query, pattern.keys + run.first - first + n)] = area;
      }
      pattern.keys += length;
    }
  }

  void leave_out_hidden() {
    if (std::all_of(points_.data(), &points_[count_], [&](int64_t point) { return valid_[point]; })) return;
    valid_areas_.reserve(pairs());
    std::fill_n(valid_areas_.data(), pairs(), 0.0F);
    int64_t kept = 0;
    for (int64_t key = 0; key < count_; ++key) {
      if (!valid_[points_[key]]) continue;
      for (int64_t query = 0; query < kFewQueries; ++query)
        valid_areas_[pair_at(query, kept)] = areas_[pair_at(query, key)];
      points_[kept++] = points_[key];
    }
    count_ = kept;
    areas_ = valid_areas_.data();
  }

  const Footprint& footprint_;
  const std::vector<double>& weights_;
  const bool* valid_;
  std::array<Pattern, 8> patterns_;  // by phase

  Scratch<int64_t> points_;
  Scratch<float> valid_areas_;
  int64_t count_ = 0;
  const float* areas_ = nullptr;
  float log_area_unit_ = 0;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
