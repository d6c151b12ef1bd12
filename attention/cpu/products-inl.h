// The arithmetic between a tile of queries and a chunk of keys, for one head. A `tile` has one vector per
// channel and `weights` one per key, both with the queries in the lanes. Keys and values are read in place.
#if defined(DISCOSPHERE_ATTENTION_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_ATTENTION_PRODUCTS_INL_H
#undef DISCOSPHERE_ATTENTION_PRODUCTS_INL_H
#else
#define DISCOSPHERE_ATTENTION_PRODUCTS_INL_H
#endif

#include <discosphere/attention/cpu/key_stream-inl.h>

#include <array>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// One head's channels of a field.
template <class T>
struct Head {
  const T* data;
  int64_t stride;  // from point to point
  int64_t width;

  Head(const ConstField& field, int64_t head, int64_t heads)
      : data(reinterpret_cast<const T*>(field.data) + head * (field.channels / heads)),
        stride(field.channels),
        width(field.channels / heads) {}

  // So many heads further on.
  Head after(int64_t heads) const {
    Head other = *this;
    other.data += heads * width;
    return other;
  }
};

// exp(x) for x up to about 0, as 2^n · 2^f with |f| ≤ ½. It is exactly 0 far below, at −∞ too: a weight
// that small changes no sum, and would drag subnormal numbers through the products.
template <class T>
HWY_INLINE Vector<T> exp_of_nonpositive(Vector<T> x) {
  using Limits = std::numeric_limits<T>;
  constexpr int kDegree = sizeof(T) == 4 ? 6 : 12;
  constexpr T kZeroBelow = sizeof(T) == 4 ? -50 : -400;
  constexpr auto kTaylor = [] {
    std::array<double, kDegree + 1> terms{1};
    for (int i = 1; i <= kDegree; ++i) terms[i] = terms[i - 1] * std::numbers::ln2 / i;
    return terms;
  }();
  // Adding this rounds to a whole number, and leaves the biased exponent of 2^n in the lowest bits.
  const Vector<T> rounder =
      broadcast(static_cast<T>((int64_t{3} << (Limits::digits - 2)) + Limits::max_exponent - 1));
  const Vector<T> log2e = broadcast(std::numbers::log2e_v<T>);
  const Vector<T> rounded = hn::MulAdd(x, log2e, rounder);
  const Vector<T> f = hn::MulAdd(x, log2e, hn::Sub(rounder, rounded));
  Vector<T> series = broadcast(static_cast<T>(kTaylor[kDegree]));
  DISCOSPHERE_UNROLL
  for (int i = kDegree - 1; i >= 0; --i)
    series = hn::MulAdd(series, f, broadcast(static_cast<T>(kTaylor[i])));
  const hn::RebindToSigned<hn::ScalableTag<T>> bits;
  const Vector<T> power = hn::BitCast(kTag<T>, hn::ShiftLeft<Limits::digits - 1>(hn::BitCast(bits, rounded)));
  return hn::IfThenZeroElse(hn::Lt(x, broadcast(kZeroBelow)), hn::Mul(series, power));
}

// One over each sum of weights. A mask can leave a query none, and it then gets 0.
template <class T>
HWY_INLINE Vector<T> inverse_totals(Vector<T> totals, const AttentionInputs& inputs) {
  const Vector<T> inverse = hn::Div(broadcast(T{1}), totals);
  return inputs.valid == nullptr ? inverse : hn::IfThenZeroElse(hn::Eq(totals, hn::Zero(kTag<T>)), inverse);
}

template <class T>
HWY_INLINE bool all_finite(const T* vectors, int64_t count) {
  // x − x is 0 or NaN, and a NaN's bits survive the Or.
  Vector<T> bits = hn::Zero(kTag<T>);
  for (int64_t i = 0; i < count; ++i) {
    const Vector<T> x = load(vectors + i * kLanes<T>);
    bits = hn::Or(bits, hn::Sub(x, x));
  }
  return hn::AllTrue(kTag<T>, hn::Eq(bits, hn::Zero(kTag<T>)));
}

// Calls finish(key, Σ_c tile[c] · head[key][c]) for the chunk's keys, padding included.
template <class T, class Finish>
HWY_INLINE void dot_with_keys(const T* tile, const KeyChunk<T>& chunk, Head<T> head, const Finish& finish) {
  for (int64_t first = 0; first < chunk.count; first += kKeysAtOnce) {
    const T* keys[kKeysAtOnce];
    Vector<T> sum[kKeysAtOnce];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kKeysAtOnce; ++i) {
      keys[i] = head.data + chunk.points[first + i] * head.stride;
      sum[i] = hn::Zero(kTag<T>);
    }
    // One head's rows lie too far apart for the processor to see them coming.
    if (head.width < head.stride && first + kKeysAtOnce < chunk.count) {
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kKeysAtOnce; ++i)
        __builtin_prefetch(head.data + chunk.points[first + kKeysAtOnce + i] * head.stride);
    }
    const auto add_channel = [&](int64_t c) HWY_ATTR {
      const Vector<T> queries = load(tile + c * kLanes<T>);
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kKeysAtOnce; ++i) sum[i] = hn::MulAdd(broadcast(keys[i][c]), queries, sum[i]);
    };
    int64_t c = 0;
    for (; c + 8 <= head.width; c += 8) {
      DISCOSPHERE_UNROLL
      for (int step = 0; step < 8; ++step) add_channel(c + step);
    }
    for (; c < head.width; ++c) add_channel(c);
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kKeysAtOnce; ++i) finish(first + i, sum[i]);
  }
}

// Stores each key's masked scores. Returns the largest of them and `peak`.
template <class T>
HWY_INLINE Vector<T> score_keys(const T* queries, const KeyChunk<T>& chunk, Head<T> keys, T scale,
                                Vector<T> peak, T* scores) {
  const Vector<T> factor = broadcast(scale);
  dot_with_keys(queries, chunk, keys, [&](int64_t key, Vector<T> dot) HWY_ATTR {
    const Vector<T> score = hn::MulAdd(dot, factor, load(chunk.mask + key * kLanes<T>));
    peak = hn::Max(peak, score);
    store(score, scores + key * kLanes<T>);
  });
  return peak;
}

// Turns the scores into area · exp(score − peak), calls visit(key, that weight), and returns their sum. It
// adds them in small groups, since the errors of one long sum of equal weights would not cancel.
template <class T, class Visit>
HWY_INLINE Vector<T> weigh_keys(const KeyChunk<T>& chunk, Vector<T> peak, T* scores, const Visit& visit) {
  Vector<T> total = hn::Zero(kTag<T>);
  for (int64_t first = 0; first < chunk.count; first += kKeysAtOnce) {
    const int64_t end = std::min(first + kKeysAtOnce, chunk.count);
    Vector<T> sum = hn::Zero(kTag<T>);
    for (int64_t key = first; key < end; ++key) {
      T* const score = scores + key * kLanes<T>;
      const Vector<T> weight =
          hn::Mul(broadcast(chunk.areas[key]), exp_of_nonpositive<T>(hn::Sub(load(score), peak)));
      store(weight, score);
      sum = hn::Add(sum, weight);
      visit(key, weight);
    }
    total = hn::Add(total, sum);
  }
  return total;
}

// tile[c] = keep · tile[c] + Σ_key weights[key] · head[key][c]
template <class T, int Channels = kRegisters / 2>
HWY_INLINE void sum_over_keys(const T* weights, const KeyChunk<T>& chunk, Head<T> head, Vector<T> keep,
                              T* tile) {
  for (; head.width >= Channels;
       head.width -= Channels, head.data += Channels, tile += Channels * kLanes<T>) {
    Vector<T> sum[Channels];
    DISCOSPHERE_UNROLL
    for (int c = 0; c < Channels; ++c) sum[c] = hn::Mul(keep, load(tile + c * kLanes<T>));
    for (int64_t key = 0; key < chunk.count; ++key) {
      const Vector<T> weight = load(weights + key * kLanes<T>);
      const T* row = head.data + chunk.points[key] * head.stride;
      DISCOSPHERE_UNROLL
      for (int c = 0; c < Channels; ++c) sum[c] = hn::MulAdd(broadcast(row[c]), weight, sum[c]);
    }
    DISCOSPHERE_UNROLL
    for (int c = 0; c < Channels; ++c) store(sum[c], tile + c * kLanes<T>);
  }
  if constexpr (Channels > 1) sum_over_keys<T, Channels / 2>(weights, chunk, head, keep, tile);
}

// rows[key][c] += Σ_query weights[key][query] · queries[query][c], over the tile's queries.
template <class T>
HWY_INLINE void add_to_keys(const T* weights, int64_t keys, const ConstField& queries, const QueryTile& tile,
                            Range channels, T* const* rows) {
  for (int64_t c = channels.begin; c < channels.end; c += kLanes<T>) {
    const int64_t width = std::min(kLanes<T>, channels.end - c);
    Vector<T> held[kLanes<T>];
    DISCOSPHERE_UNROLL
    for (int n = 0; n < kLanes<T>; ++n) {
      held[n] = hn::Zero(kTag<T>);
      if (n >= tile.count) continue;
      const T* const query = tile.row<T>(queries, n) + c;
      held[n] = width == kLanes<T> ? load(query) : read_first<T>(query, width);
    }
    for (int64_t first = 0; first < keys; first += kKeysAtOnce / 2) {
      Vector<T> sum[kKeysAtOnce / 2];
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kKeysAtOnce / 2; ++i) {
        const T* weight = weights + (first + i) * kLanes<T>;
        sum[i] = hn::Mul(broadcast(weight[0]), held[0]);
        DISCOSPHERE_UNROLL
        for (int n = 1; n < kLanes<T>; ++n) sum[i] = hn::MulAdd(broadcast(weight[n]), held[n], sum[i]);
      }
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kKeysAtOnce / 2; ++i) {
        if (first + i >= keys) break;
        T* row = rows[first + i] + c;
        if (width == kLanes<T>) {
          store(hn::Add(load(row), sum[i]), row);
        } else {
          write_first<T>(hn::Add(read_first<T>(row, width), sum[i]), row, width);
        }
      }
    }
  }
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
