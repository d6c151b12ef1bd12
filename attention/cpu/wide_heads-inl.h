// Wide float32 heads on regular grids, with channels in the vector lanes.
//
// A whole vector of queries meets several times as many keys as each query has. Here only a few consecutive
// queries meet the union of their keys, and no field is transposed. The price is that each dot product ends
// in a sum over lanes, which a wide head can afford. Those sums are taken together, for kFewQueries ×
// kFewKeys pairs, and a vector of pairs then has four lanes for each query.
#if defined(DISCOSPHERE_ATTENTION_WIDE_HEADS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_ATTENTION_WIDE_HEADS_INL_H
#undef DISCOSPHERE_ATTENTION_WIDE_HEADS_INL_H
#else
#define DISCOSPHERE_ATTENTION_WIDE_HEADS_INL_H
#endif

#include <discosphere/attention/cpu/products-inl.h>
#include <discosphere/support/scratch.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

inline constexpr int kFewKeys = 4;
inline constexpr int kFewQueries = std::max<int>(kLanes<float> / kFewKeys, 1);
// Of channels, for each query. Together they are eight independent sums.
inline constexpr int kHeldVectors = 8 / kFewQueries;
inline constexpr int64_t kHeldChannels = kHeldVectors * kLanes<float>;

inline bool has_wide_heads(const AttentionInputs& inputs) {
  const int64_t unit = kHeldChannels * inputs.heads;
  return kLanes<float> >= kFewKeys && inputs.query.element == Element::Float32 && !inputs.plan->is_flat() &&
         inputs.key.channels % unit == 0 && inputs.value.channels % unit == 0;
}

// Where the number of a pair is, in an array of vectors of pairs.
HWY_INLINE int64_t pair_at(int64_t query, uint64_t key) {
  return key / kFewKeys * kLanes<float> + query * kFewKeys + key % kFewKeys;
}

// Gives each query's four lanes their sum, or their maximum.
template <class Combine>
HWY_INLINE Vector<float> over_keys(Vector<float> pairs, [[maybe_unused]] const Combine& combine) {
#if HWY_TARGET != HWY_SCALAR
  pairs = combine(pairs, hn::Shuffle2301(pairs));
  pairs = combine(pairs, hn::Shuffle1032(pairs));
#endif
  return pairs;
}
HWY_INLINE Vector<float> sum_for_queries(Vector<float> pairs) {
  return over_keys(pairs, [](Vector<float> a, Vector<float> b) HWY_ATTR { return hn::Add(a, b); });
}
HWY_INLINE Vector<float> max_for_queries(Vector<float> pairs) {
  return over_keys(pairs, [](Vector<float> a, Vector<float> b) HWY_ATTR { return hn::Max(a, b); });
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
  // Of the numbers in an array of pairs.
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

// One head's rows of the queries in a field. Spare queries repeat the last one.
template <class Number>
using QueryRows = std::array<Number*, kFewQueries>;

template <class Byte>
HWY_INLINE auto head_rows(const BasicField<Byte>& field, const QueryTile& queries, int64_t first_channel) {
  auto* const first = queries.row<float>(field, 0) + first_channel;
  QueryRows<std::remove_pointer_t<decltype(first)>> rows;
  for (int64_t query = 0; query < kFewQueries; ++query)
    rows[query] = first + std::min(query, queries.count - 1) * field.channels;
  return rows;
}

// Calls finish(where a vector of pairs starts, their Σ_c queries[query][c] · head[key][c]).
template <class Finish>
HWY_INLINE void dot_pairs(const QueryRows<const float>& queries, const FewQueriesKeys& keys, Head<float> head,
                          const Finish& finish) {
  const int64_t* points = keys.points();
  for (int64_t at = 0, end = keys.pairs(); at < end; at += kLanes<float>, points += kFewKeys) {
    const float* rows[kFewKeys];
    Vector<float> sum[kLanes<float>];
    DISCOSPHERE_UNROLL
    for (int key = 0; key < kFewKeys; ++key) rows[key] = head.data + points[key] * head.stride;
    DISCOSPHERE_UNROLL
    for (Vector<float>& own : sum) own = hn::Zero(kTag<float>);
    for (int64_t first = 0; first < head.width; first += kHeldChannels) {
      DISCOSPHERE_UNROLL
      for (int64_t c = 0; c < kHeldChannels; c += kLanes<float>) {
        DISCOSPHERE_UNROLL
        for (int i = 0; i < kLanes<float>; ++i)
          sum[i] = hn::MulAdd(load(queries[i / kFewKeys] + first + c), load(rows[i % kFewKeys] + first + c),
                              sum[i]);
      }
    }
    finish(at, sum_each<float>(sum));
  }
}

// Stores the pairs' scores, −∞ where there is no pair. Returns each query's largest, or the lowest finite
// number.
HWY_INLINE Vector<float> score_pairs(const QueryRows<const float>& queries, const FewQueriesKeys& keys,
                                     Head<float> head, float scale, float* scores) {
  Vector<float> peak = broadcast(std::numeric_limits<float>::lowest());
  dot_pairs(queries, keys, head, [&, areas = keys.areas()](int64_t at, Vector<float> dot) HWY_ATTR {
    const Vector<float> score =
        hn::IfThenElse(hn::Gt(load(areas + at), hn::Zero(kTag<float>)), hn::Mul(dot, broadcast(scale)),
                       broadcast(-std::numeric_limits<float>::infinity()));
    peak = hn::Max(peak, score);
    store(score, scores + at);
  });
  return max_for_queries(peak);
}

// Like weigh_keys: turns the scores into area · exp(score − peak), calls visit(where, those weights), and
// returns each query's sum.
template <class Visit>
HWY_INLINE Vector<float> weigh_pairs(const FewQueriesKeys& keys, Vector<float> peak, float* scores,
                                     const Visit& visit) {
  constexpr int64_t kShortSum = 8 * kLanes<float>;
  const float* const areas = keys.areas();
  Vector<float> total = hn::Zero(kTag<float>);
  for (int64_t first = 0, end = keys.pairs(); first < end; first += kShortSum) {
    Vector<float> sum = hn::Zero(kTag<float>);
    for (int64_t at = first; at < std::min(first + kShortSum, end); at += kLanes<float>) {
      const Vector<float> weight =
          hn::Mul(load(areas + at), exp_of_nonpositive<float>(hn::Sub(load(scores + at), peak)));
      store(weight, scores + at);
      sum = hn::Add(sum, weight);
      visit(at, weight);
    }
    total = hn::Add(total, sum);
  }
  return sum_for_queries(total);
}

// to[query][c] = factor · Σ_key weights[pair] · head[key][c]. Returns whether all of those are finite.
HWY_INLINE bool sum_over_pairs(const float* weights, const FewQueriesKeys& keys, Head<float> head,
                               Vector<float> factor, const QueryRows<float>& to) {
  float factors[kLanes<float>];
  store(factor, factors);
  Vector<float> bits = hn::Zero(kTag<float>);  // as in all_finite
  for (int64_t first = 0; first < head.width; first += kHeldChannels) {
    Vector<float> sum[kFewQueries][kHeldVectors];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kFewQueries * kHeldVectors; ++i)
      sum[i / kHeldVectors][i % kHeldVectors] = hn::Zero(kTag<float>);
    const int64_t* points = keys.points();
    for (const float *few = weights, *end = weights + keys.pairs(); few < end;
         few += kLanes<float>, points += kFewKeys) {
      DISCOSPHERE_UNROLL
      for (int key = 0; key < kFewKeys; ++key) {
        const float* const row = head.data + points[key] * head.stride + first;
        DISCOSPHERE_UNROLL
        for (int i = 0; i < kFewQueries * kHeldVectors; ++i) {
          Vector<float>& own = sum[i % kFewQueries][i / kFewQueries];
          own = hn::MulAdd(broadcast(few[pair_at(i % kFewQueries, key)]),
                           load(row + i / kFewQueries * kLanes<float>), own);
        }
      }
    }
    DISCOSPHERE_UNROLL
    for (int i = kFewQueries * kHeldVectors - 1; i >= 0; --i) {  // a query overwrites its repeats
      const int query = i / kHeldVectors;
      const Vector<float> result =
          hn::Mul(sum[query][i % kHeldVectors], broadcast(factors[query * kFewKeys]));
      bits = hn::Or(bits, hn::Sub(result, result));
      store(result, to[query] + first + i % kHeldVectors * kLanes<float>);
    }
  }
  return hn::AllTrue(kTag<float>, hn::Eq(bits, hn::Zero(kTag<float>)));
}

// row_of(point)[c] += Σ_query weights[pair] · queries[query][c], over the first `count` queries.
template <class RowOf>
HWY_INLINE void add_over_pairs(const float* weights, const FewQueriesKeys& keys,
                               const QueryRows<const float>& queries, int64_t count, int64_t width,
                               const RowOf& row_of) {
  const int64_t* const points = keys.points();
  for (int64_t first = 0; first < width; first += kHeldChannels) {
    Vector<float> held[kFewQueries][kHeldVectors];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kFewQueries * kHeldVectors; ++i) {
      held[i / kHeldVectors][i % kHeldVectors] =
          i / kHeldVectors < count
              ? load(queries[i / kHeldVectors] + first + i % kHeldVectors * kLanes<float>)
              : hn::Zero(kTag<float>);
    }
    for (int64_t key = 0, end = keys.count(); key < end; ++key) {
      float* const row = row_of(points[key]) + first;
      Vector<float> factors[kFewQueries];
      DISCOSPHERE_UNROLL
      for (int query = 0; query < kFewQueries; ++query)
        factors[query] = broadcast(weights[pair_at(query, key)]);
      DISCOSPHERE_UNROLL
      for (int v = 0; v < kHeldVectors; ++v) {
        Vector<float> sum = hn::Mul(factors[0], held[0][v]);
        DISCOSPHERE_UNROLL
        for (int query = 1; query < kFewQueries; ++query)
          sum = hn::MulAdd(factors[query], held[query][v], sum);
        store(hn::Add(sum, load(row + v * kLanes<float>)), row + v * kLanes<float>);
      }
    }
  }
}

// Calls run(some queries, head) for a tile. If it returns false, it is called again for each query alone.
template <class Run>
HWY_INLINE void for_few_queries(const QueryTile& tile, int64_t heads, FewQueriesKeys& keys, const Run& run) {
  for (int64_t first = 0; first < tile.count; first += kFewQueries) {
    const QueryTile few{tile.sample, tile.ring, tile.first + first,
                        std::min<int64_t>(kFewQueries, tile.count - first)};
    keys.select(few);
    for (int64_t head = 0; head < heads; ++head) {
      if (run(few, head) || few.count == 1) continue;
      for (int64_t query = 0; query < few.count; ++query) {
        keys.select(few.only(query));
        run(few.only(query), head);
      }
      keys.select(few);
    }
  }
}

// Near the poles the keys of a few queries no longer fit L1, and runs are so long that a whole tile masks
// little. Those rings go to the other kernel, which loads each key once for all of a tile.
template <class ForFewKeys, class ForManyKeys>
class KernelByRing {
 public:
  static constexpr int64_t kTogether = kFewQueries;

  template <class... Results>
  explicit KernelByRing(const AttentionInputs& inputs, Results&... results)
      : footprint_(*inputs.plan->footprint), for_few_(inputs, results...), for_many_(inputs, results...) {}

  void run(const QueryTile& tile) {
    constexpr int64_t kManyKeys = 16 * kLanes<float>;
    footprint_.ring_taps(tile.ring) > kManyKeys* footprint_.phases() ? for_many_.run(tile)
                                                                     : for_few_.run(tile);
  }

 private:
  const Footprint& footprint_;
  ForFewKeys for_few_;
  ForManyKeys for_many_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
