// With p the softmax's weight of a pair of query and key, and g the output's gradient,
//
//   dv += p · g,    ds = scale · p · (g·v − Σ p · g·v),    dq += ds · k,    dk += ds · q.
//
// A query's ds must sum to 0, or the keys' mean enters dq. The forward pass's rounded output and log-sum-exp
// are too coarse for that, so a tile holds one head's scores for all its keys, and normalises them itself.
#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/support/scratch.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/attention/cpu/backward.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/attention/cpu/key_sums-inl.h>
#include <discosphere/attention/cpu/wide_heads-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// Turns a vector of weights into p, and one of g·v into ds. `mean` is Σ p · (g·v − best).
template <class T>
HWY_INLINE void finish_factors(Vector<T> inverse_total, Vector<T> best, Vector<T> mean, T scale, T* weights,
                               T* dots) {
  const Vector<T> share = hn::Mul(load(weights), inverse_total);
  const Vector<T> excess = hn::Sub(hn::Sub(load(dots), best), mean);
  store(share, weights);
  store(hn::Mul(hn::Mul(broadcast(scale), share), excess), dots);
}

// A chunk of a tile's keys, and one head's numbers for them.
template <class T>
struct HeldChunk {
  KeyChunk<T> keys;
  alignas(64) T weights[kChunkKeys * kLanes<T>];      // the scores, and in the end p
  alignas(64) T grad_scores[kChunkKeys * kLanes<T>];  // g·v, and in the end ds
  T* key_rows[kChunkKeys];
  T* value_rows[kChunkKeys];
};

template <class T>
class BackwardTiles {
 public:
  static constexpr int64_t kQueriesSharingKeys = kLanes<T>;
  BackwardTiles(const AttentionInputs& inputs, const AttentionGradients& gradients, KeySums<T>& keys,
                KeySums<T>& values)
      : inputs_(inputs),
        gradients_(gradients),
        key_sums_(keys),
        value_sums_(values),
        stream_(inputs),
        key_width_(inputs.key.channels / inputs.heads),
        value_width_(inputs.value.channels / inputs.heads),
        queries_(inputs.key.channels * kLanes<T>),
        grad_queries_(inputs.key.channels * kLanes<T>),
        grads_(inputs.value.channels * kLanes<T>) {}

  void run(const QueryTile& tile) {
    hold(tile);
    for (const ConstField& field : {inputs_.query, gradients_.grad_output}) prefetch_next(field, tile);
    std::vector<int64_t> spoiled;  // the heads whose results are not finite
    for (int64_t head = 0; head < inputs_.heads; ++head) {
      if (find_query_gradients(head) || tile.count == 1) {
        add_key_gradients(tile, head);
      } else {
        spoiled.push_back(head);
      }
    }
    write_query_gradients(tile, {0, inputs_.heads});

    for (int64_t query = 0; query < tile.count && !spoiled.empty(); ++query) {
      hold(tile.only(query));
      for (const int64_t head : spoiled) {
        find_query_gradients(head);
        add_key_gradients(tile.only(query), head);
        write_query_gradients(tile.only(query), {head, head + 1});
      }
    }
  }

 private:
  void hold(const QueryTile& tile) {
    read_queries(inputs_.query, tile, queries_.data());
    read_queries(gradients_.grad_output, tile, grads_.data());
    stream_.start(tile);
    const int64_t count = stream_.chunks();
    memory_.reserve(count);
    chunks_ = {memory_.data(), static_cast<size_t>(count)};
    for (HeldChunk<T>& chunk : chunks_) {
      stream_.next(chunk.keys);
      for (int64_t key = 0; key < chunk.keys.count; ++key) {
        chunk.key_rows[key] = key_sums_.row(chunk.keys.points[key]);
        chunk.value_rows[key] = value_sums_.row(chunk.keys.points[key]);
      }
    }
  }

  // Leaves p and ds in the chunks. Returns whether dq is finite, and with it all that went into it.
  bool find_query_gradients(int64_t head) {
    const Head<T> keys(inputs_.key, head, inputs_.heads);
    const Head<T> values(inputs_.value, head, inputs_.heads);
    const auto scale = static_cast<T>(inputs_.scale);
    Vector<T> peak = broadcast(std::numeric_limits<T>::lowest());
    // g·v is taken relative to that of the best key. This cancels the values' mean, and is exact where one
    // key has all the weight.
    Vector<T> best = hn::Zero(kTag<T>);
    for (HeldChunk<T>& chunk : chunks_) {
      peak =
          score_keys(&queries_[head * key_width_ * kLanes<T>], chunk.keys, keys, scale, peak, chunk.weights);
      dot_with_keys(&grads_[head * value_width_ * kLanes<T>], chunk.keys, values,
                    [&](int64_t key, Vector<T> dot) HWY_ATTR {
                      store(dot, chunk.grad_scores + key * kLanes<T>);
                      best = hn::IfThenElse(hn::Eq(load(chunk.weights + key * kLanes<T>), peak), dot, best);
                    });
    }
    Vector<T> total = hn::Zero(kTag<T>);
    Vector<T> mean = hn::Zero(kTag<T>);
    for (HeldChunk<T>& chunk : chunks_) {
      const auto add_to_mean = [&](int64_t key, Vector<T> weight) HWY_ATTR {
        mean = hn::MulAdd(weight, hn::Sub(load(chunk.grad_scores + key * kLanes<T>), best), mean);
      };
      total = hn::Add(total, weigh_keys(chunk.keys, peak, chunk.weights, add_to_mean));
    }
    const Vector<T> inverse = inverse_totals<T>(total, inputs_);
    mean = hn::Mul(mean, inverse);

    T* const sums = &grad_queries_[head * key_width_ * kLanes<T>];
    std::fill_n(sums, key_width_ * kLanes<T>, T{0});
    for (HeldChunk<T>& chunk : chunks_) {
      const int64_t end = chunk.keys.count * kLanes<T>;
      for (int64_t at = 0; at < end; at += kLanes<T>)
        finish_factors<T>(inverse, best, mean, scale, chunk.weights + at, chunk.grad_scores + at);
      sum_over_keys<T>(chunk.grad_scores, chunk.keys, keys, broadcast(T{1}), sums);
    }
    return all_finite(sums, key_width_);
  }

  void add_key_gradients(const QueryTile& tile, int64_t head) const {
    for (const HeldChunk<T>& chunk : chunks_) {
      add_to_keys<T>(chunk.grad_scores, chunk.keys.count, inputs_.query, tile,
                     {head * key_width_, (head + 1) * key_width_}, chunk.key_rows);
      add_to_keys<T>(chunk.weights, chunk.keys.count, gradients_.grad_output, tile,
                     {head * value_width_, (head + 1) * value_width_}, chunk.value_rows);
    }
  }

  void write_query_gradients(const QueryTile& tile, Range heads) const {
    const Range channels{heads.begin * key_width_, heads.end * key_width_};
    write_queries(&grad_queries_[channels.begin * kLanes<T>], tile, gradients_.grad_query, channels);
  }

  const AttentionInputs& inputs_;
  const AttentionGradients& gradients_;
  KeySums<T>& key_sums_;
  KeySums<T>& value_sums_;
  KeyStream<T> stream_;
  int64_t key_width_;
  int64_t value_width_;
  Scratch<T> queries_;
  Scratch<T> grad_queries_;
  Scratch<T> grads_;
  Scratch<HeldChunk<T>> memory_;

  std::span<HeldChunk<T>> chunks_;
};

// The same steps for wide heads.
class BackwardWideHeads {
 public:
  BackwardWideHeads(const AttentionInputs& inputs, const AttentionGradients& gradients, KeySums<float>& keys,
                    KeySums<float>& values)
      : inputs_(inputs),
        gradients_(gradients),
        key_sums_(keys),
        value_sums_(values),
        keys_(inputs),
        key_(inputs.key, 0, inputs.heads),
        value_(inputs.value, 0, inputs.heads) {}

  void run(const QueryTile& tile) {
    for_few_queries(tile, inputs_.heads, keys_,
                    [&](const QueryTile& few, int64_t head) HWY_ATTR { return differentiate(few, head); });
  }

 private:
  // Adds nothing to the keys if it returns false.
  bool differentiate(const QueryTile& few, int64_t head) {
    const auto queries = head_rows(inputs_.query, few, head * key_.width);
    const auto grads = head_rows(gradients_.grad_output, few, head * value_.width);
    find_factors(queries, grads, head);
    const bool is_finite = sum_over_pairs(grad_scores_.data(), keys_, key_.after(head), broadcast(1.0F),
                                          head_rows(gradients_.grad_query, few, head * key_.width));
    if (!is_finite && few.count > 1) return false;
    add_over_pairs(grad_scores_.data(), keys_, queries, few.count, key_.width,
                   key_sums_.rows(head * key_.width));
    add_over_pairs(weights_.data(), keys_, grads, few.count, value_.width,
                   value_sums_.rows(head * value_.width));
    return true;
  }

  // p and ds.
  void find_factors(const QueryRows<const float>& queries, const QueryRows<const float>& grads,
                    int64_t head) {
    weights_.reserve(keys_.pairs());
    grad_scores_.reserve(keys_.pairs());
    float* const weights = weights_.data();
    float* const grad_scores = grad_scores_.data();
    const auto scale = static_cast<float>(inputs_.scale);
    const Vector<float> peak = score_pairs(queries, keys_, key_.after(head), scale, weights);
    Vector<float> best = broadcast(std::numeric_limits<float>::lowest());
    dot_pairs(grads, keys_, value_.after(head), [&](int64_t at, Vector<float> dot) HWY_ATTR {
      store(dot, grad_scores + at);
      best = hn::IfThenElse(hn::Eq(load(weights + at), peak), dot, best);
    });
    best = max_for_queries(best);
    Vector<float> mean = hn::Zero(kTag<float>);
    const Vector<float> total =
        weigh_pairs(keys_, peak, weights, [&](int64_t at, Vector<float> weight) HWY_ATTR {
          mean = hn::MulAdd(weight, hn::Sub(load(grad_scores + at), best), mean);
        });
    const Vector<float> inverse = inverse_totals<float>(total, inputs_);
    mean = hn::Mul(sum_for_queries(mean), inverse);
    for (int64_t at = 0, end = keys_.pairs(); at < end; at += kLanes<float>)
      finish_factors<float>(inverse, best, mean, scale, weights + at, grad_scores + at);
  }

  const AttentionInputs& inputs_;
  const AttentionGradients& gradients_;
  KeySums<float>& key_sums_;
  KeySums<float>& value_sums_;
  FewQueriesKeys keys_;
  Head<float> key_;
  Head<float> value_;
  Scratch<float> weights_;
  Scratch<float> grad_scores_;
};

// The patches of one round share no key, so all add straight into the gradients, and the rounds' order fixes
// every rounding.
template <class T>
void backward_in_rounds(const AttentionInputs& inputs, const AttentionGradients& gradients,
                        const Executor& executor) {
  const QueryTiles<T> tiles(inputs);
  tiles.clear_keyless(gradients.grad_query);
  for_ranges(executor, inputs.key.batch * inputs.key.nlat * inputs.key.nlon, [&](Range points) {
    for (const Field& field : {gradients.grad_key, gradients.grad_value})
      std::memset(field.at(0, 0, points.begin), 0, points.size() * field.point_bytes());
  });

  const Part whole{};
  KeySums<T> keys(gradients.grad_key, whole);
  KeySums<T> values(gradients.grad_value, whole);
  const QueryPatches& patches = inputs.plan->query_patches(kLanes<T>);
  for (const std::vector<Range>& round : patches.rounds) {
    executor.run(inputs.query.batch * std::ssize(round), [&](int64_t task) HWY_ATTR {
      BackwardTiles<T> worker(inputs, gradients, keys, values);
      const Range patch = round[task % round.size()];
      const int64_t earlier = task / std::ssize(round) * patches.tiles();
      for (int64_t tile = patch.begin; tile < patch.end; ++tile) worker.run(tiles[earlier + tile]);
    });
  }
}

template <class T, class Worker = BackwardTiles<T>>
void attend_backward_as(const AttentionInputs& inputs, const AttentionGradients& gradients,
                        const Executor& executor) {
  if (inputs.plan->is_flat()) return backward_in_rounds<T>(inputs, gradients, executor);

  const QueryTiles<T> tiles(inputs);
  const std::vector<Part> parts = plan_parts(inputs, tiles, executor.workers, Worker::kQueriesSharingKeys);
  const size_t fields = gradients.grad_value.data == gradients.grad_key.data ? 1 : 2;
  std::vector<KeySums<T>> sums;
  for (const Part& part : parts) {
    sums.emplace_back(gradients.grad_key, part);
    if (fields == 2) sums.emplace_back(gradients.grad_value, part);
  }
  executor.run(std::ssize(parts), [&](int64_t part) HWY_ATTR {
    const std::span<KeySums<T>> own(&sums[fields * part], fields);
    Worker worker(inputs, gradients, own.front(), own.back());
    for (KeySums<T>& sum : own) sum.clear_spill();
    for (int64_t tile = parts[part].tiles.begin; tile < parts[part].tiles.end; ++tile) {
      for (KeySums<T>& sum : own) sum.clear_up_to(reach_of(inputs, tiles[tile]).end);
      worker.run(tiles[tile]);
    }
    for (KeySums<T>& sum : own) sum.clear_up_to(parts[part].owned.end);
  });
  for_ranges(executor, inputs.key.batch * inputs.key.nlat, [&](Range rings) HWY_ATTR {
    for (int64_t ring = rings.begin; ring < rings.end; ++ring) {
      for (const KeySums<T>& sum : sums) sum.add_spill(ring);
    }
  });
}

}  // namespace

void run_attend_backward(const AttentionInputs& inputs, const AttentionGradients& gradients,
                         const Executor& executor) {
  if (inputs.query.element == Element::Float64)
    return attend_backward_as<double>(inputs, gradients, executor);
  if (has_wide_heads(inputs))
    return attend_backward_as<float, KernelByRing<BackwardWideHeads, BackwardTiles<float>>>(inputs, gradients,
                                                                                            executor);
  attend_backward_as<float>(inputs, gradients, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_attend_backward);

void attend_backward(const AttentionInputs& inputs, const AttentionGradients& gradients,
                     const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_attend_backward)(inputs, gradients, executor);
}

}  // namespace discosphere::detail
#endif
