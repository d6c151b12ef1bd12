// With p the softmax's weight of a pair of query and key, and ds = scale · (dq·k + q·dk) its score's tangent,
// the output's tangent is
//
//   Σ p · (dv + (ds − m) · v),    m = Σ p · ds.
//
// The factors of v must sum to 0, or the values' mean enters the result. So each chunk of keys is centred on
// the m of all keys so far, and where that moves m, the earlier chunks' sum moves by as much times their
// Σ p · v. Keys are met once, and nothing is kept per key.
#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/support/cache_lines.h>
#include <discosphere/support/scratch.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/attention/cpu/tangent.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/attention/cpu/products-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// One head's online softmax over the keys so far. Each array is (queries).
template <class T>
struct RunningSoftmax {
  T peak[kLanes<T>];
  T total[kLanes<T>];  // of the weights, relative to the peak
  T mean[kLanes<T>];   // m, rounded at the size of ds, which grows with the keys' mean
  T rest[kLanes<T>];   // the exact m minus that
};

// One head's numbers for a chunk. Each array is (keys, queries).
template <class T>
struct ChunkFactors {
  alignas(64) T weights[kChunkKeys * kLanes<T>];  // the scores, and in the end the factors of dv
  alignas(64) T changes[kChunkKeys * kLanes<T>];  // ds, and in the end the factors of v
};

template <class T>
struct KeyHeads {
  Head<T> key;
  Head<T> key_tangent;  // with the key's stride
  Head<T> value;
  Head<T> value_tangent;  // with the value's

  KeyHeads(const AttentionInputs& inputs, const AttentionTangents& tangents, int64_t head)
      : key(inputs.key, head, inputs.heads),
        key_tangent(tangents.key, head, inputs.heads),
        value(inputs.value, head, inputs.heads),
        value_tangent(tangents.value, head, inputs.heads) {}
};

// Adds a chunk to the sums, from channel `first` on. Like sum_over_keys, but its products share their loads.
//
//   sums = keep · (sums + drift · output) + Σ changes · v + Σ weights · dv
//   output = keep · output + Σ weights · v, which only a later chunk reads
template <bool IsLast, class T, int Channels = kRegisters / 4>
HWY_INLINE void sum_values(const ChunkFactors<T>& factors, const KeyChunk<T>& chunk, const KeyHeads<T>& heads,
                           Vector<T> keep, Vector<T> drift, T* output, T* sums, int64_t first = 0) {
  for (; first + Channels <= heads.value.width; first += Channels) {
    Vector<T> held_output[Channels];
    Vector<T> held_sums[Channels];
    DISCOSPHERE_UNROLL
    for (int c = 0; c < Channels; ++c) {
      const int64_t at = (first + c) * kLanes<T>;
      held_output[c] = hn::Mul(keep, load(output + at));
      held_sums[c] = hn::MulAdd(drift, held_output[c], hn::Mul(keep, load(sums + at)));
    }
    const T* const values = heads.value.data + first;
    const T* const tangents = heads.value_tangent.data + first;
    for (int64_t key = 0; key < chunk.count; ++key) {
      const Vector<T> weight = load(factors.weights + key * kLanes<T>);
      const Vector<T> change = load(factors.changes + key * kLanes<T>);
      const T* v = values + chunk.points[key] * heads.value.stride;
      const T* dv = tangents + chunk.points[key] * heads.value.stride;
      DISCOSPHERE_UNROLL
      for (int c = 0; c < Channels; ++c) {
        held_sums[c] =
            hn::MulAdd(broadcast(v[c]), change, hn::MulAdd(broadcast(dv[c]), weight, held_sums[c]));
        if constexpr (!IsLast) held_output[c] = hn::MulAdd(broadcast(v[c]), weight, held_output[c]);
      }
    }
    DISCOSPHERE_UNROLL
    for (int c = 0; c < Channels; ++c) {
      store(held_sums[c], sums + (first + c) * kLanes<T>);
      if constexpr (!IsLast) store(held_output[c], output + (first + c) * kLanes<T>);
    }
  }
  if constexpr (Channels > 1)
    sum_values<IsLast, T, Channels / 2>(factors, chunk, heads, keep, drift, output, sums, first);
}

template <class T>
class TangentTile {
 public:
  TangentTile(const AttentionInputs& inputs, const AttentionTangents& tangents, Field result)
      : inputs_(inputs),
        tangents_(tangents),
        result_(result),
        queries_(inputs.query.channels * kLanes<T>),
        query_tangents_(inputs.query.channels * kLanes<T>),
        output_(result.channels * kLanes<T>),
        sums_(result.channels * kLanes<T>),
        softmaxes_(inputs.heads) {}

  void start(const QueryTile& tile) {
    tile_ = tile;
    read(inputs_.query, queries_.data());
    read(tangents_.query, query_tangents_.data());
    std::fill_n(output_.data(), result_.channels * kLanes<T>, T{0});
    std::fill_n(sums_.data(), result_.channels * kLanes<T>, T{0});
    // Finite, so that a query with no key in the first chunks computes no ∞ − ∞.
    RunningSoftmax<T> empty{};
    std::ranges::fill(empty.peak, std::numeric_limits<T>::lowest());
    std::fill_n(softmaxes_.data(), inputs_.heads, empty);
  }

  void absorb(const KeyChunk<T>& chunk, int64_t head, const KeyHeads<T>& heads, bool is_last) {
    ChunkFactors<T> factors;
    RunningSoftmax<T>& softmax = softmaxes_[head];
    const Vector<T> peak = score_with_tangents(chunk, head, heads, load(softmax.peak), factors);
    const Vector<T> keep = exp_of_nonpositive<T>(hn::Sub(load(softmax.peak), peak));
    const Vector<T> drift = weigh_and_centre(chunk, peak, keep, softmax, factors);

    T* const output = &output_[head * heads.value.width * kLanes<T>];
    T* const sums = &sums_[head * heads.value.width * kLanes<T>];
    if (is_last) return sum_values<true>(factors, chunk, heads, keep, drift, output, sums);
    sum_values<false>(factors, chunk, heads, keep, drift, output, sums);
  }

  // Returns whether all that it wrote is finite.
  bool finish() {
    T* sums = sums_.data();
    for (int64_t head = 0; head < inputs_.heads; ++head) {
      const Vector<T> inverse = inverse_totals<T>(load(softmaxes_[head].total), inputs_);
      for (int64_t c = 0; c < result_.channels / inputs_.heads; ++c, sums += kLanes<T>)
        store(hn::Mul(load(sums), inverse), sums);
    }
    write_queries(sums_.data(), tile_, result_, {0, result_.channels});
    return all_finite(sums_.data(), result_.channels);
  }

 private:
  void read(const ConstField& field, T* to) const {
    read_queries(field, tile_, to);
    prefetch_next(field, tile_);
  }

  // Stores the masked scores and ds, and returns the largest of those scores and `peak`. The three products
  // share their loads, which limit dot_with_keys' speed.
  HWY_INLINE Vector<T> score_with_tangents(const KeyChunk<T>& chunk, int64_t head, const KeyHeads<T>& heads,
                                           Vector<T> peak, ChunkFactors<T>& factors) const {
    constexpr int kKeys = kKeysAtOnce / 2;  // their twelve sums fit AVX2's registers
    const Head<T> keys = heads.key;
    const T* const queries = &queries_[head * keys.width * kLanes<T>];
    const T* const query_tangents = &query_tangents_[head * keys.width * kLanes<T>];
    const Vector<T> scale = broadcast(static_cast<T>(inputs_.scale));
    for (int64_t first = 0; first < chunk.count; first += kKeys) {
      const T* k[kKeys];
      const T* dk[kKeys];
      Vector<T> q_k[kKeys];
      Vector<T> dq_k[kKeys];
      Vector<T> q_dk[kKeys];
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kKeys; ++i) {
        k[i] = keys.data + chunk.points[first + i] * keys.stride;
        dk[i] = heads.key_tangent.data + chunk.points[first + i] * keys.stride;
        q_k[i] = dq_k[i] = q_dk[i] = hn::Zero(kTag<T>);
      }
      const auto add_channel = [&](int64_t c) HWY_ATTR {
        const Vector<T> q = load(queries + c * kLanes<T>);
        const Vector<T> dq = load(query_tangents + c * kLanes<T>);
        DISCOSPHERE_UNROLL
        for (int i = 0; i < kKeys; ++i) {
          q_k[i] = hn::MulAdd(broadcast(k[i][c]), q, q_k[i]);
          dq_k[i] = hn::MulAdd(broadcast(k[i][c]), dq, dq_k[i]);
          q_dk[i] = hn::MulAdd(broadcast(dk[i][c]), q, q_dk[i]);
        }
      };
      int64_t c = 0;
      for (; c + 8 <= keys.width; c += 8) {
        DISCOSPHERE_UNROLL
        for (int step = 0; step < 8; ++step) add_channel(c + step);
      }
      for (; c < keys.width; ++c) add_channel(c);
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kKeys; ++i) {
        const int64_t at = (first + i) * kLanes<T>;
        const Vector<T> score = hn::MulAdd(q_k[i], scale, load(chunk.mask + at));
        peak = hn::Max(peak, score);
        store(score, factors.weights + at);
        store(hn::Mul(hn::Add(dq_k[i], q_dk[i]), scale), factors.changes + at);
      }
    }
    return peak;
  }

  // Finishes the factors and adds the chunk to the softmax, whose earlier weights shrink by `keep`. Returns
  // the old m minus the new.
  static HWY_INLINE Vector<T> weigh_and_centre(const KeyChunk<T>& chunk, Vector<T> peak, Vector<T> keep,
                                               RunningSoftmax<T>& softmax, ChunkFactors<T>& factors) {
    const Vector<T> earlier = hn::Mul(keep, load(softmax.total));
    Vector<T> sum = hn::Mul(earlier, load(softmax.mean));
    const auto add_to_sum = [&](int64_t key, Vector<T> weight) HWY_ATTR {
      sum = hn::MulAdd(weight, load(factors.changes + key * kLanes<T>), sum);
    };
    const Vector<T> total = hn::Add(earlier, weigh_keys(chunk, peak, factors.weights, add_to_sum));
    const Vector<T> divisor = hn::Max(total, broadcast(std::numeric_limits<T>::min()));  // if no key came yet
    const Vector<T> mean = hn::Div(sum, divisor);

    const int64_t end = chunk.count * kLanes<T>;
    const Vector<T> shift = hn::Add(hn::Sub(load(softmax.mean), mean), load(softmax.rest));
    sum = hn::Mul(earlier, shift);
    for (int64_t at = 0; at < end; at += kLanes<T>)
      sum = hn::MulAdd(load(factors.weights + at), hn::Sub(load(factors.changes + at), mean), sum);
    const Vector<T> rest = hn::Div(sum, divisor);
    for (int64_t at = 0; at < end; at += kLanes<T>) {
      const Vector<T> excess = hn::Sub(hn::Sub(load(factors.changes + at), mean), rest);
      store(hn::Mul(load(factors.weights + at), excess), factors.changes + at);
    }
    store(peak, softmax.peak);
    store(total, softmax.total);
    store(mean, softmax.mean);
    store(rest, softmax.rest);
    return hn::Sub(shift, rest);
  }

  const AttentionInputs& inputs_;
  const AttentionTangents& tangents_;
  Field result_;
  QueryTile tile_{};
  Scratch<T> queries_;                    // (key channels, queries)
  Scratch<T> query_tangents_;             // likewise
  Scratch<T> output_;                     // (value channels, queries): Σ weight · v
  Scratch<T> sums_;                       // likewise: the result times the total
  Scratch<RunningSoftmax<T>> softmaxes_;  // (heads)
};

template <class T>
void local_tangent(const AttentionInputs& inputs, const AttentionTangents& tangents, Field result,
                   const Executor& executor) {
  const QueryTiles<T> tiles(inputs);
  tiles.clear_keyless(result);
  const std::vector<Range> parts = tiles.split(executor.fine_parts());
  executor.run(std::ssize(parts), [&](int64_t part) HWY_ATTR {
    TangentTile<T> worker(inputs, tangents, result);
    KeyStream<T> stream(inputs);
    KeyChunk<T> chunk;
    const auto run = [&](const QueryTile& tile) HWY_ATTR {
      worker.start(tile);
      stream.start(tile);
      for (int64_t left = stream.chunks(); stream.next(chunk); --left) {
        for (int64_t head = 0; head < inputs.heads; ++head)
          worker.absorb(chunk, head, {inputs, tangents, head}, left == 1);
      }
      return worker.finish();
    };
    for (int64_t index = parts[part].begin; index < parts[part].end; ++index) {
      const QueryTile tile = tiles[index];
      if (run(tile) || tile.count == 1) continue;
      for (int64_t query = 0; query < tile.count; ++query) run(tile.only(query));
    }
  });
}

// Consecutive keys that all queries reach, with a copy of one head's rows. In place, rows often lie a power
// of two apart, and evict each other from the cache.
template <class T>
class CopiedChunk {
 public:
  explicit CopiedChunk(const AttentionInputs& inputs)
      : inputs_(inputs),
        grid_(inputs.plan->spec.in_grid),
        weights_(grid_.is_regular() ? std::span(grid_.weights()) : grid_points(grid_).areas()),
        area_unit_(std::ranges::max(weights_)),
        stride_(padded_to_odd_lines<T>(std::max(inputs.key.channels, inputs.value.channels) / inputs.heads)),
        rows_(4 * kChunkKeys * stride_) {}

  const KeyChunk<T>& select(int64_t sample, Range points) {
    first_ = sample * inputs_.key.nlat * inputs_.key.nlon + points.begin;
    chunk_.count = points.size();
    for (int64_t key = 0; key < kChunkKeys; ++key) {
      chunk_.points[key] = std::min(key, chunk_.count - 1);
      const double weight =
          weights_[(points.begin + chunk_.points[key]) / (grid_.is_regular() ? inputs_.key.nlon : 1)];
      chunk_.areas[key] = static_cast<T>(weight / area_unit_);
      const bool is_read =
          key < chunk_.count && weight > 0 && (inputs_.valid == nullptr || inputs_.valid[first_ + key]);
      store(broadcast(is_read ? T{0} : -std::numeric_limits<T>::infinity()), chunk_.mask + key * kLanes<T>);
    }
    return chunk_;
  }

  KeyHeads<T> copy(KeyHeads<T> heads) const {
    T* to = rows_.data();
    for (Head<T>* head : {&heads.key, &heads.key_tangent, &heads.value, &heads.value_tangent}) {
      for (int64_t key = 0; key < chunk_.count; ++key)
        std::copy_n(head->data + (first_ + key) * head->stride, head->width, to + key * stride_);
      head->data = to;
      head->stride = stride_;
      to += kChunkKeys * stride_;
    }
    return heads;
  }

 private:
  KeyChunk<T> chunk_;
  const AttentionInputs& inputs_;
  const Grid& grid_;
  std::span<const double> weights_;  // (rings), or (points) on a flat grid
  double area_unit_;
  int64_t stride_;
  Scratch<T> rows_;  // (fields, keys, stride)
  int64_t first_ = 0;
};

// All queries have the same keys, so a tile may run on from ring to ring, and a group of tiles meets each
// chunk while it is in cache.
template <class T>
void global_tangent(const AttentionInputs& inputs, const AttentionTangents& tangents, Field result,
                    const Executor& executor) {
  constexpr int64_t kGroupTiles = 32;  // they share the cost of copying a chunk
  const std::vector<Range> chunks = cut({0, inputs.key.nlat * inputs.key.nlon}, kChunkKeys);
  const std::vector<Range> groups = cut({0, result.nlat * result.nlon}, kGroupTiles * kLanes<T>);
  executor.run(result.batch * std::ssize(groups), [&](int64_t task) HWY_ATTR {
    const int64_t sample = task / std::ssize(groups);
    std::vector<TangentTile<T>> tiles;
    for (const Range queries : cut(groups[task % groups.size()], kLanes<T>))
      tiles.emplace_back(inputs, tangents, result).start({sample, 0, queries.begin, queries.size()});
    CopiedChunk<T> copied(inputs);
    for (int64_t head = 0; head < inputs.heads; ++head) {
      for (const Range points : chunks) {
        const KeyChunk<T>& chunk = copied.select(sample, points);
        const KeyHeads<T> heads = copied.copy({inputs, tangents, head});
        for (TangentTile<T>& tile : tiles) tile.absorb(chunk, head, heads, points == chunks.back());
      }
    }
    for (TangentTile<T>& tile : tiles) tile.finish();
  });
}

template <class T>
void attend_tangent_as(const AttentionInputs& inputs, const AttentionTangents& tangents, Field result,
                       const Executor& executor) {
  if (inputs.plan->is_local()) return local_tangent<T>(inputs, tangents, result, executor);
  global_tangent<T>(inputs, tangents, result, executor);
}

}  // namespace

void run_attend_tangent(const AttentionInputs& inputs, const AttentionTangents& tangents, Field result,
                        const Executor& executor) {
  if (result.element == Element::Float64)
    return attend_tangent_as<double>(inputs, tangents, result, executor);
  attend_tangent_as<float>(inputs, tangents, result, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_attend_tangent);

void attend_tangent(const AttentionInputs& inputs, const AttentionTangents& tangents, Field output_tangent,
                    const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_attend_tangent)(inputs, tangents, output_tangent, executor);
}

}  // namespace discosphere::detail
#endif
