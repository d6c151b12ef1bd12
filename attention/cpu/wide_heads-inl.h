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

#include <discosphere/attention/cpu/few_queries_keys-inl.h>
#include <discosphere/attention/cpu/products-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// The vectors of channels that each query keeps in registers. Together they are eight independent sums.
inline constexpr int kHeldVectors = 8 / kFewQueries;
inline constexpr int64_t kHeldChannels = kHeldVectors * kLanes<float>;

inline bool has_wide_heads(const AttentionInputs& inputs) {
  const int64_t unit = kHeldChannels * inputs.heads;
  return kLanes<float> >= kFewKeys && inputs.query.element == Element::Float32 && !inputs.plan->is_flat() &&
         inputs.key.channels % unit == 0 && inputs.value.channels % unit == 0;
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
  static constexpr int64_t kQueriesSharingKeys = kFewQueries;

  template <class... Results>
  explicit KernelByRing(const AttentionInputs& inputs, Results&... results)
      : footprint_(*inputs.plan->footprint), for_few_(inputs, results...), for_many_(inputs, results...) {}

  void run(const QueryTile& tile) {
    constexpr int64_t kManyKeys = 16 * kLanes<float>;
    const bool has_many = footprint_.ring_taps(tile.ring) > footprint_.phases() * kManyKeys;
    has_many ? for_many_.run(tile) : for_few_.run(tile);
  }

 private:
  const Footprint& footprint_;
  ForFewKeys for_few_;
  ForManyKeys for_many_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
