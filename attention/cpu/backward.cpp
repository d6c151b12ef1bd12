// With p = w · exp(score − log_sum) recomputed for each pair of query and key, and g the output's gradient,
//
//   dv += p · g,    ds = scale · p · (g·v − g·output),    dq += ds · k,    dk += ds · q.
#include <discosphere/attention/cpu/kernels.h>
#include <discosphere/runtime/scratch.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/attention/cpu/backward.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/attention/cpu/products-inl.h>
#include <discosphere/runtime/cpu/transpose-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// Neighbouring parts of the work reach the same keys. Each key ring belongs to the first part that reaches
// it; later parts sum into a spill, and spills are added in order. So there are no atomics, and results
// repeat bitwise. Rings are counted over the whole batch.
struct Part {
  Range tiles;
  Range owned;
  Range spilled;
};

Range reach_of(const AttentionInputs& inputs, const QueryTile& tile) {
  const Range rings = inputs.neighborhood->footprint->source_rings({tile.ring, tile.ring + 1});
  return {tile.sample * inputs.key.nlat + rings.begin, tile.sample * inputs.key.nlat + rings.end};
}

template <class T>
std::vector<Part> plan_parts(const AttentionInputs& inputs, const QueryTiles<T>& tiles, int64_t count) {
  const int64_t rings = inputs.key.batch * inputs.key.nlat;
  std::vector<Part> parts;
  int64_t claimed = 0;
  int64_t spilled = 0;
  for (const Range range : tiles.split(count)) {
    Range reach{rings, 0};
    for (int64_t tile = range.begin; tile < range.end; ++tile) {
      const Range more = reach_of(inputs, tiles[tile]);
      reach = {std::min(reach.begin, more.begin), std::max(reach.end, more.end)};
    }
    parts.push_back(
        {range, {claimed, std::max(claimed, reach.end)}, {std::min(reach.begin, claimed), claimed}});
    claimed = parts.back().owned.end;
    spilled += parts.back().spilled.size();
  }
  parts.back().owned.end = rings;

  // Wide neighbourhoods on many threads would need more spill than the gradients themselves take.
  constexpr int64_t kFreeSpillBytes = int64_t{64} << 20;
  const int64_t ring_bytes = inputs.key.nlon * (inputs.key.point_bytes() + inputs.value.point_bytes());
  const bool too_large = spilled > rings && spilled * ring_bytes > kFreeSpillBytes;
  return too_large ? plan_parts(inputs, tiles, count / 2) : parts;
}

// One part's sums for the gradient of keys or of values.
template <class T>
class KeySums {
 public:
  KeySums(Field gradient, const Part& part)
      : whole_(reinterpret_cast<T*>(gradient.data)),
        nlon_(gradient.nlon),
        channels_(gradient.channels),
        part_(part),
        cleared_(part.owned.begin),
        spill_(part.spilled.size() * nlon_ * channels_) {}

  void clear_spill() { std::fill_n(spill_.data(), part_.spilled.size() * nlon_ * channels_, T{0}); }

  // Rings are cleared just before their first use, while they will stay in cache.
  void clear_up_to(int64_t ring) {
    for (; cleared_ < ring; ++cleared_)
      std::fill_n(whole_ + cleared_ * nlon_ * channels_, nlon_ * channels_, T{0});
  }

  T* row(int64_t point) const {
    if (point >= part_.owned.begin * nlon_) return whole_ + point * channels_;
    return &spill_[(point - part_.spilled.begin * nlon_) * channels_];
  }

  void add_spill(int64_t ring) const {
    if (ring < part_.spilled.begin || ring >= part_.spilled.end) return;
    const T* from = row(ring * nlon_);
    T* to = whole_ + ring * nlon_ * channels_;
    for (int64_t i = 0; i < nlon_ * channels_; ++i) to[i] += from[i];
  }

 private:
  T* whole_;
  int64_t nlon_;
  int64_t channels_;
  Part part_;
  int64_t cleared_;
  Scratch<T> spill_;
};

template <class T>
class BackwardTiles {
 public:
  BackwardTiles(const AttentionInputs& inputs, const AttentionGradients& gradients, KeySums<T>& keys,
                KeySums<T>& values)
      : inputs_(inputs),
        gradients_(gradients),
        key_sums_(keys),
        value_sums_(values),
        stream_(*inputs.neighborhood),
        queries_(inputs.key.channels * kLanes<T>),
        grad_queries_(inputs.key.channels * kLanes<T>),
        grads_(inputs.value.channels * kLanes<T>),
        outputs_(inputs.value.channels * kLanes<T>),
        log_sums_(inputs.heads * kLanes<T>),
        baselines_(inputs.heads * kLanes<T>) {}

  void run(const QueryTile& tile) {
    read_tile(tile);
    for (const ConstField& field : {inputs_.query, gradients_.grad_output, gradients_.output})
      prefetch_next(field, tile);
    std::fill_n(grad_queries_.data(), inputs_.key.channels * kLanes<T>, T{0});
    for (stream_.start(tile); stream_.next(chunk_);) {
      for (int64_t key = 0; key < chunk_.count; ++key) {
        key_rows_[key] = key_sums_.row(chunk_.points[key]);
        value_rows_[key] = value_sums_.row(chunk_.points[key]);
      }
      for (int64_t head = 0; head < inputs_.heads; ++head) absorb_chunk(tile, head);
    }
    const Field& to = gradients_.grad_query;
    write_transposed<T>(grad_queries_.data(), kLanes<T>, tile.count, to.channels,
                        reinterpret_cast<T*>(to.at(tile.sample, tile.ring, tile.first)), to.channels);
  }

 private:
  static HWY_NOINLINE void read(const ConstField& field, const QueryTile& tile, T* to) {
    read_transposed<T>(reinterpret_cast<const T*>(field.at(tile.sample, tile.ring, tile.first)),
                       field.channels, tile.count, field.channels, to, kLanes<T>);
  }

  void read_tile(const QueryTile& tile) {
    read(inputs_.query, tile, queries_.data());
    read(gradients_.grad_output, tile, grads_.data());
    read(gradients_.output, tile, outputs_.data());
    read(gradients_.log_sum, tile, log_sums_.data());
    const int64_t width = inputs_.value.channels / inputs_.heads;
    for (int64_t head = 0; head < inputs_.heads; ++head) {
      Vector<T> dot = hn::Zero(kTag<T>);
      for (int64_t c = head * width; c < (head + 1) * width; ++c) {
        dot = hn::MulAdd(load(&grads_[c * kLanes<T>]), load(&outputs_[c * kLanes<T>]), dot);
      }
      store(dot, &baselines_[head * kLanes<T>]);
    }
  }

  Head<T> tile_head(ConstField field, const QueryTile& tile, int64_t head) const {
    field.data = field.at(tile.sample, tile.ring, tile.first);
    return {field, head, inputs_.heads};
  }

  void absorb_chunk(const QueryTile& tile, int64_t head) {
    const Head<T> keys(inputs_.key, head, inputs_.heads);
    const Head<T> values(inputs_.value, head, inputs_.heads);
    const Vector<T> scale = broadcast(static_cast<T>(inputs_.scale));
    const Vector<T> log_sum = load(&log_sums_[head * kLanes<T>]);
    const Vector<T> baseline = load(&baselines_[head * kLanes<T>]);
    dot_with_keys(&queries_[head * keys.width * kLanes<T>], chunk_, keys,
                  [&](int64_t key, Vector<T> dot) HWY_ATTR {
                    const Vector<T> score = hn::MulAdd(dot, scale, load(chunk_.bias + key * kLanes<T>));
                    store(exp_of_nonpositive<T>(hn::Sub(score, log_sum)), weights_ + key * kLanes<T>);
                  });
    dot_with_keys(&grads_[head * values.width * kLanes<T>], chunk_, values,
                  [&](int64_t key, Vector<T> dot) HWY_ATTR {
                    const Vector<T> weight = hn::Mul(scale, load(weights_ + key * kLanes<T>));
                    store(hn::Mul(weight, hn::Sub(dot, baseline)), grad_scores_ + key * kLanes<T>);
                  });
    sum_over_keys<T>(grad_scores_, chunk_, keys, broadcast(T{1}),
                     &grad_queries_[head * keys.width * kLanes<T>]);
    add_to_keys<T>(grad_scores_, chunk_.count, tile_head(inputs_.query, tile, head), tile.count, key_rows_,
                   head * keys.width);
    add_to_keys<T>(weights_, chunk_.count, tile_head(gradients_.grad_output, tile, head), tile.count,
                   value_rows_, head * values.width);
  }

  KeyChunk<T> chunk_;
  alignas(64) T weights_[kChunkKeys * kLanes<T>];
  alignas(64) T grad_scores_[kChunkKeys * kLanes<T>];
  T* key_rows_[kChunkKeys];
  T* value_rows_[kChunkKeys];

  const AttentionInputs& inputs_;
  const AttentionGradients& gradients_;
  KeySums<T>& key_sums_;
  KeySums<T>& value_sums_;
  KeyStream<T> stream_;
  Scratch<T> queries_;
  Scratch<T> grad_queries_;
  Scratch<T> grads_;
  Scratch<T> outputs_;
  Scratch<T> log_sums_;
  Scratch<T> baselines_;  // g·output
};

template <class T>
void attend_backward_as(const AttentionInputs& inputs, const AttentionGradients& gradients,
                        const Executor& executor) {
  const QueryTiles<T> tiles(inputs);
  const std::vector<Part> parts = plan_parts(inputs, tiles, executor.workers);
  const size_t fields = gradients.grad_value.data == gradients.grad_key.data ? 1 : 2;
  std::vector<KeySums<T>> sums;
  for (const Part& part : parts) {
    sums.emplace_back(gradients.grad_key, part);
    if (fields == 2) sums.emplace_back(gradients.grad_value, part);
  }
  executor.run(std::ssize(parts), [&](int64_t part) HWY_ATTR {
    const std::span<KeySums<T>> own(&sums[fields * part], fields);
    BackwardTiles<T> worker(inputs, gradients, own.front(), own.back());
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
