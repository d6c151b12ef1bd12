#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/support/scratch.h>

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/attention/cpu/forward.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/attention/cpu/wide_heads-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// An online softmax: each head keeps the largest score so far, and its sums relative to that.
template <class T>
class ForwardTiles {
 public:
  static constexpr int64_t kQueriesSharingKeys = kLanes<T>;
  ForwardTiles(const AttentionInputs& inputs, Field output, Field log_sum)
      : inputs_(inputs),
        output_(output),
        log_sum_(log_sum),
        stream_(inputs),
        queries_(inputs.query.channels * kLanes<T>),
        sums_(output.channels * kLanes<T>),
        peaks_(inputs.heads * kLanes<T>),
        totals_(inputs.heads * kLanes<T>) {}

  void run(const QueryTile& tile) {
    attend(tile);
    if (tile.count == 1 || all_finite(sums_.data(), output_.channels)) return;
    for (int64_t query = 0; query < tile.count; ++query) attend(tile.only(query));
  }

 private:
  void attend(const QueryTile& tile) {
    read_queries(inputs_.query, tile, queries_.data());
    prefetch_next(inputs_.query, tile);
    std::fill_n(sums_.data(), output_.channels * kLanes<T>, T{0});
    std::fill_n(totals_.data(), inputs_.heads * kLanes<T>, T{0});
    // Finite, so that a query with no key in the first chunks computes no ∞ − ∞.
    std::fill_n(peaks_.data(), inputs_.heads * kLanes<T>, std::numeric_limits<T>::lowest());
    for (stream_.start(tile); stream_.next(chunk_);) {
      for (int64_t head = 0; head < inputs_.heads; ++head) absorb_chunk(head);
    }
    finish(tile);
  }

  void absorb_chunk(int64_t head) {
    const Head<T> keys(inputs_.key, head, inputs_.heads);
    const Head<T> values(inputs_.value, head, inputs_.heads);
    const Vector<T> old_peak = load(&peaks_[head * kLanes<T>]);
    const Vector<T> peak = score_keys(&queries_[head * keys.width * kLanes<T>], chunk_, keys,
                                      static_cast<T>(inputs_.scale), old_peak, weights_);
    const Vector<T> total = weigh_keys(chunk_, peak, weights_, [](int64_t, Vector<T>) HWY_ATTR {});
    const Vector<T> keep = exp_of_nonpositive<T>(hn::Sub(old_peak, peak));
    store(peak, &peaks_[head * kLanes<T>]);
    store(hn::MulAdd(keep, load(&totals_[head * kLanes<T>]), total), &totals_[head * kLanes<T>]);
    sum_over_keys<T>(weights_, chunk_, values, keep, &sums_[head * values.width * kLanes<T>]);
  }

  void finish(const QueryTile& tile) {
    const int64_t heads = inputs_.heads;
    T* sums = sums_.data();
    const auto log_unit = static_cast<T>(std::log(stream_.area_unit()));
    for (int64_t head = 0; head < heads; ++head) {
      const Vector<T> inverse = inverse_totals<T>(load(&totals_[head * kLanes<T>]), inputs_);
      for (int64_t c = 0; c < output_.channels / heads; ++c, sums += kLanes<T>)
        store(hn::Mul(load(sums), inverse), sums);
      for (int64_t n = 0; n < tile.count; ++n) {
        tile.row<T>(log_sum_, n)[head] =
            peaks_[head * kLanes<T> + n] + (std::log(totals_[head * kLanes<T> + n]) + log_unit);
      }
    }
    write_queries(sums_.data(), tile, output_, {0, output_.channels});
  }

  KeyChunk<T> chunk_;
  alignas(64) T weights_[kChunkKeys * kLanes<T>];
  const AttentionInputs& inputs_;
  Field output_;
  Field log_sum_;
  KeyStream<T> stream_;
  Scratch<T> queries_;
  Scratch<T> sums_;
  Scratch<T> peaks_;
  Scratch<T> totals_;
};

// The same for wide heads, which hold all their scores.
class ForwardWideHeads {
 public:
  ForwardWideHeads(const AttentionInputs& inputs, Field output, Field log_sum)
      : inputs_(inputs),
        output_(output),
        log_sum_(log_sum),
        keys_(inputs),
        key_(inputs.key, 0, inputs.heads),
        value_(inputs.value, 0, inputs.heads) {}

  void run(const QueryTile& tile) {
    for_few_queries(tile, inputs_.heads, keys_,
                    [&](const QueryTile& few, int64_t head) HWY_ATTR { return attend(few, head); });
  }

 private:
  bool attend(const QueryTile& few, int64_t head) {
    weights_.reserve(keys_.pairs());
    const Vector<float> peak =
        score_pairs(head_rows(inputs_.query, few, head * key_.width), keys_, key_.after(head),
                    static_cast<float>(inputs_.scale), weights_.data());
    const Vector<float> total =
        weigh_pairs(keys_, peak, weights_.data(), [](int64_t, Vector<float>) HWY_ATTR {});
    float peaks[kLanes<float>];
    float totals[kLanes<float>];
    store(peak, peaks);
    store(total, totals);
    const bool is_finite =
        sum_over_pairs(weights_.data(), keys_, value_.after(head), inverse_totals<float>(total, inputs_),
                       head_rows(output_, few, head * value_.width));
    for (int64_t n = 0; n < few.count; ++n)
      few.row<float>(log_sum_, n)[head] =
          peaks[n * kFewKeys] + (std::log(totals[n * kFewKeys]) + keys_.log_area_unit());
    return is_finite;
  }

  const AttentionInputs& inputs_;
  Field output_;
  Field log_sum_;
  FewQueriesKeys keys_;
  Head<float> key_;
  Head<float> value_;
  Scratch<float> weights_;
};

template <class T, class Worker = ForwardTiles<T>>
void attend_as(const AttentionInputs& inputs, Field output, Field log_sum, const Executor& executor) {
  const QueryTiles<T> tiles(inputs);
  for (const Field& field : {output, log_sum}) tiles.clear_keyless(field);
  const std::vector<Range> parts = tiles.split(executor.fine_parts(), Worker::kQueriesSharingKeys);
  executor.run(std::ssize(parts), [&](int64_t part) HWY_ATTR {
    Worker worker(inputs, output, log_sum);
    for (int64_t tile = parts[part].begin; tile < parts[part].end; ++tile) worker.run(tiles[tile]);
  });
}

}  // namespace

void run_attend(const AttentionInputs& inputs, Field output, Field log_sum, const Executor& executor) {
  if (output.element == Element::Float64) return attend_as<double>(inputs, output, log_sum, executor);
  if (has_wide_heads(inputs))
    return attend_as<float, KernelByRing<ForwardWideHeads, ForwardTiles<float>>>(inputs, output, log_sum,
                                                                                 executor);
  attend_as<float>(inputs, output, log_sum, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_attend);

void attend(const AttentionInputs& inputs, Field output, Field log_sum, const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_attend)(inputs, output, log_sum, executor);
}

}  // namespace discosphere::detail
#endif
