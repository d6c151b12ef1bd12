// Matrix products between a block of queries and a block of keys, whose weights stay in cache. With p the
// softmax's weight, f dropout's factor for it, o the output and g its gradient,
//
//   o = Σ f · p · v,    dv += f · p · g,    ds = scale · p · (f · g·v − g·o),
//   dq += ds · k,    dk += ds · q.
#include <discosphere/attention/cpu/dropout.h>
#include <discosphere/attention/dropout.h>
#include <discosphere/support/scratch.h>

#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/attention/cpu/dropout.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/attention/cpu/products-inl.h>
#include <discosphere/simd/gemm-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

constexpr int64_t kBlockQueries = 48;
constexpr int64_t kBlockKeys = 128;
constexpr int64_t kQueriesPerTask = 16 * kBlockQueries;  // they share the cost of packing keys

template <class Byte>
int64_t points_of(const BasicField<Byte>& field) {
  return field.nlat * field.nlon;
}

// One head of one sample.
struct SampleHead {
  int64_t sample;
  int64_t head;
  int64_t heads;

  SampleHead(int64_t number, int64_t of_heads)
      : sample(number / of_heads), head(number % of_heads), heads(of_heads) {}

  template <class Byte>
  Byte* at(const BasicField<Byte>& field, int64_t point) const {
    return field.at(sample, 0, point, head * (field.channels / heads));
  }
  template <class T>
  LeftOperand<T> rows(const ConstField& field, int64_t point) const {
    return {reinterpret_cast<const T*>(at(field, point)), field.channels, 1};
  }
};

// Some points of one head as a right operand.
template <class T>
class PackedRows {
 public:
  PackedRows(const ConstField& field, SampleHead head)
      : field_(field), head_(head), width_(field.channels / head.heads) {}

  // Points × channels.
  void pack(Range points) {
    select(points.size(), width_);
    read_panels(field_, head_.at(field_, points.begin), points.size(), width_, panels_, data_.data());
  }

  void pack_transposed(Range points) {
    select(width_, points.size());
    const LeftOperand<T> rows = head_.rows<T>(field_, points.begin);
    panels_.fill(data_.data(),
                 [&](int64_t c, int64_t point) { return rows.data[point * rows.row_stride + c]; });
  }

  void multiply_left(LeftOperand<T> a, int64_t rows, Product<T> c) const {
    multiply<T>(a, rows, depth_, data_.data(), panels_, c);
  }

 private:
  void select(int64_t depth, int64_t columns) {
    depth_ = depth;
    panels_ = {depth, columns};
    data_.reserve(panels_.size());
  }

  ConstField field_;
  SampleHead head_;
  int64_t width_;
  int64_t depth_ = 0;
  Panels<T> panels_{1, 1};
  Scratch<T> data_;
};

// What both passes need of a block of keys.
template <class T>
class KeyBlock {
 public:
  KeyBlock(const AttentionInputs& inputs, const Dropout& dropout, SampleHead head)
      : inputs_(inputs),
        dropout_(dropout),
        head_(head),
        transposed_(inputs.key, head),
        weights_{dropout.rate, points_of(inputs.query), 0, points_of(inputs.query), points_of(inputs.key)},
        samples_per_seed_(inputs.query.batch / std::ssize(dropout.seeds)) {}

  void select(Range keys) {
    keys_ = keys;
    transposed_.pack_transposed(keys);
    std::fill_n(log_areas_, kBlockKeys, -std::numeric_limits<T>::infinity());
    std::copy_n(static_cast<const T*>(dropout_.log_areas) + head_.sample * weights_.keys + keys.begin,
                keys.size(), log_areas_);
  }

  // q·k, in rows of kBlockKeys.
  void dot(Range queries, T* dots) const {
    transposed_.multiply_left(head_.rows<T>(inputs_.query, queries.begin), queries.size(),
                              product_in(dots, kBlockKeys, false));
  }

  // −∞ past the last key.
  HWY_INLINE Vector<T> score(const T* dots, int64_t key) const {
    return hn::MulAdd(load(dots + key), broadcast(static_cast<T>(inputs_.scale)), load(log_areas_ + key));
  }

  // f, for one query.
  HWY_NOINLINE void find_factors(int64_t query, T* factors) const {
    const DropoutBlock weights = weights_;
    const int64_t seed = dropout_.seeds[head_.sample / samples_per_seed_];
    const int64_t row =
        (head_.sample % samples_per_seed_ * head_.heads + head_.head) * weights.queries + query;
    const int64_t first = weights.row_start(row) + keys_.begin;
    const auto factor = static_cast<T>(weights.factor());
    for (int64_t key = 0; key < kBlockKeys; ++key)
      factors[key] = factor * static_cast<T>(static_cast<int32_t>(weights.keeps(seed, first + key)));
  }

 private:
  const AttentionInputs& inputs_;
  const Dropout& dropout_;
  SampleHead head_;
  PackedRows<T> transposed_;
  DropoutBlock weights_;
  int64_t samples_per_seed_;
  Range keys_;
  T log_areas_[kBlockKeys];
};

template <class T>
T sum_of_lanes(Vector<T> vector) {
  return hn::GetLane(hn::SumOfLanes(kTag<T>, vector));
}

// Of one query, over the keys so far.
template <class T>
struct OnlineSoftmax {
  T peak = std::numeric_limits<T>::lowest();
  double total = 0;

  // Turns q·k into f · exp(score − peak), and moves the query's sums to the new peak.
  void absorb(const KeyBlock<T>& block, int64_t keys, int64_t query, T* row, std::span<T> sums) {
    Vector<T> highest = broadcast(peak);
    for (int64_t key = 0; key < keys; key += kLanes<T>) {
      const Vector<T> score = block.score(row, key);
      highest = hn::Max(highest, score);
      store(score, row + key);
    }
    highest = hn::MaxOfLanes(kTag<T>, highest);
    if (hn::GetLane(highest) > peak) {
      const T keep = std::exp(peak - hn::GetLane(highest));
      peak = hn::GetLane(highest);
      total *= keep;
      for (T& sum : sums) sum *= keep;
    }
    T factors[kBlockKeys];
    block.find_factors(query, factors);
    Vector<T> sum = hn::Zero(kTag<T>);
    for (int64_t key = 0; key < keys; key += kLanes<T>) {
      const Vector<T> weight = exp_of_nonpositive<T>(hn::Sub(load(row + key), highest));
      sum = hn::Add(sum, weight);
      store(hn::Mul(weight, load(factors + key)), row + key);
    }
    total += sum_of_lanes<T>(sum);
  }
};

template <class T>
void attend_queries(const AttentionInputs& inputs, const Dropout& dropout, SampleHead head, Range queries,
                    Field output, Field log_sum) {
  const int64_t width = output.channels / inputs.heads;
  const int64_t stride = round_up(width, kLanes<T>);
  const Scratch<T> sums(queries.size() * stride);
  std::fill_n(sums.data(), queries.size() * stride, T{0});
  const auto sums_of = [&](int64_t query) {
    return std::span(&sums[(query - queries.begin) * stride], stride);
  };
  const Scratch<T> weights(kBlockQueries * kBlockKeys);
  std::vector<OnlineSoftmax<T>> softmaxes(queries.size());
  KeyBlock<T> block(inputs, dropout, head);
  PackedRows<T> values(inputs.value, head);
  for (const Range keys : cut({0, points_of(inputs.key)}, kBlockKeys)) {
    block.select(keys);
    values.pack(keys);
    for (const Range some : cut(queries, kBlockQueries)) {
      block.dot(some, weights.data());
      for (int64_t query = some.begin; query < some.end; ++query)
        softmaxes[query - queries.begin].absorb(block, keys.size(), query,
                                                &weights[(query - some.begin) * kBlockKeys], sums_of(query));
      values.multiply_left({weights.data(), kBlockKeys, 1}, some.size(),
                           product_in(sums_of(some.begin).data(), stride, true));
    }
  }
  for (int64_t query = queries.begin; query < queries.end; ++query) {
    const auto [peak, total] = softmaxes[query - queries.begin];
    for (T& sum : sums_of(query)) sum /= static_cast<T>(total);
    *reinterpret_cast<T*>(head.at(log_sum, query)) = static_cast<T>(peak + std::log(total));
  }
  write_points<T>(output, head.at(output, queries.begin), queries.size(), width, {sums.data(), stride},
                  nullptr);
}

// A gradient while it is summed: [sample][head][point][channel], in whole vectors.
template <class T>
class HeadSums {
 public:
  HeadSums(Field gradient, int64_t heads)
      : gradient_(gradient),
        width_(gradient.channels / heads),
        stride_(round_up(width_, kLanes<T>)),
        sums_(gradient.batch * heads * points_of(gradient) * stride_) {}

  Product<T> from(SampleHead head, int64_t point) const {
    return product_in(
        &sums_[((head.sample * head.heads + head.head) * points_of(gradient_) + point) * stride_], stride_,
        true);
  }
  void clear(SampleHead head, Range points) const {
    std::fill_n(from(head, points.begin).data, points.size() * stride_, T{0});
  }
  void write(SampleHead head, Range points) const {
    write_points<T>(gradient_, head.at(gradient_, points.begin), points.size(), width_,
                    {from(head, points.begin).data, stride_}, nullptr);
  }

 private:
  Field gradient_;
  int64_t width_;
  int64_t stride_;
  Scratch<T> sums_;
};

template <class T>
class Backward {
 public:
  Backward(const AttentionInputs& inputs, const Dropout& dropout, ConstField output, ConstField log_sum,
           const AttentionGradients& gradients)
      : inputs_(inputs),
        dropout_(dropout),
        output_(output),
        log_sum_(log_sum),
        grad_(gradients.grad_output),
        of_query_(gradients.grad_query, inputs.heads),
        of_key_(gradients.grad_key, inputs.heads),
        of_value_(gradients.grad_value, inputs.heads) {}

  // Queries and keys are both cut into shares. In each round a share of queries meets another share of keys,
  // so no two tasks add to one sum, and the rounds' order fixes every rounding.
  void run(const Executor& executor) const {
    const int64_t heads = inputs_.query.batch * inputs_.heads;
    const int64_t shares = executor.workers / std::gcd(executor.workers, heads);
    const auto share = [&](const ConstField& field, int64_t number) {
      return Range{points_of(field) * number / shares, points_of(field) * (number + 1) / shares};
    };
    for (int64_t round = 0; round < shares; ++round) {
      executor.run(heads * shares, [&](int64_t task) HWY_ATTR {
        const SampleHead head(task / shares, inputs_.heads);
        const Range queries = share(inputs_.query, task % shares);
        const Range keys = share(inputs_.key, (task + round) % shares);
        const std::array<std::pair<const HeadSums<T>&, Range>, 3> own{
            {{of_query_, queries}, {of_key_, keys}, {of_value_, keys}}};
        for (const auto& [sums, points] : own) {
          if (round == 0) sums.clear(head, points);
        }
        for (const Range some : cut(queries, kQueriesPerTask)) add(head, some, keys);
        for (const auto& [sums, points] : own) {
          if (round == shares - 1) sums.write(head, points);
        }
      });
    }
  }

 private:
  void add(SampleHead head, Range queries, Range all_keys) const {
    std::vector<T> means;  // g·o
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      const T* const grad = head.rows<T>(grad_, query).data;
      means.push_back(static_cast<T>(std::inner_product(grad, grad + grad_.channels / head.heads,
                                                        head.rows<T>(output_, query).data, 0.0)));
    }
    const Scratch<T> weights(kBlockQueries * kBlockKeys);
    const Scratch<T> grad_scores(kBlockQueries * kBlockKeys);
    KeyBlock<T> block(inputs_, dropout_, head);
    PackedRows<T> key(inputs_.key, head);
    PackedRows<T> value(inputs_.value, head);
    PackedRows<T> query(inputs_.query, head);
    PackedRows<T> grad(grad_, head);
    for (const Range keys : cut(all_keys, kBlockKeys)) {
      block.select(keys);
      key.pack(keys);
      value.pack_transposed(keys);
      for (const Range some : cut(queries, kBlockQueries)) {
        block.dot(some, weights.data());
        value.multiply_left(head.rows<T>(grad_, some.begin), some.size(),
                            product_in(grad_scores.data(), kBlockKeys, false));
        for (int64_t n = 0; n < some.size(); ++n) {
          finish_row(block, keys.size(), head, some.begin + n, means[some.begin + n - queries.begin],
                     &weights[n * kBlockKeys], &grad_scores[n * kBlockKeys]);
        }
        query.pack(some);
        grad.pack(some);
        key.multiply_left({grad_scores.data(), kBlockKeys, 1}, some.size(), of_query_.from(head, some.begin));
        query.multiply_left({grad_scores.data(), 1, kBlockKeys}, keys.size(), of_key_.from(head, keys.begin));
        grad.multiply_left({weights.data(), 1, kBlockKeys}, keys.size(), of_value_.from(head, keys.begin));
      }
    }
  }

  // Turns q·k into f · p, and g·v into ds.
  void finish_row(const KeyBlock<T>& block, int64_t keys, SampleHead head, int64_t query, T mean, T* weights,
                  T* dots) const {
    T factors[kBlockKeys];
    block.find_factors(query, factors);
    const Vector<T> log_sum = broadcast(*head.rows<T>(log_sum_, query).data);
    const Vector<T> scale = broadcast(static_cast<T>(inputs_.scale));
    for (int64_t key = 0; key < keys; key += kLanes<T>) {
      const Vector<T> share = exp_of_nonpositive<T>(hn::Sub(block.score(weights, key), log_sum));
      const Vector<T> factor = load(factors + key);
      store(hn::Mul(share, factor), weights + key);
      store(hn::Mul(hn::Mul(scale, share), hn::MulSub(factor, load(dots + key), broadcast(mean))),
            dots + key);
    }
  }

  const AttentionInputs& inputs_;
  const Dropout& dropout_;
  ConstField output_;
  ConstField log_sum_;
  ConstField grad_;
  HeadSums<T> of_query_;
  HeadSums<T> of_key_;
  HeadSums<T> of_value_;
};

}  // namespace

void run_with_dropout(const AttentionInputs& inputs, const Dropout& dropout, Field output, Field log_sum,
                      const Executor& executor) {
  const int64_t heads = output.batch * inputs.heads;
  const int64_t even_share =
      round_up(ceil_div(heads * points_of(output), executor.fine_parts()), kBlockQueries);
  const std::vector<Range> shares = cut({0, points_of(output)}, std::min(even_share, kQueriesPerTask));
  executor.run(heads * std::ssize(shares), [&](int64_t task) HWY_ATTR {
    (output.element == Element::Float64
         ? attend_queries<double>
         : attend_queries<float>)(inputs, dropout, {task / std::ssize(shares), inputs.heads},
                                  shares[task % shares.size()], output, log_sum);
  });
}

void run_backward_with_dropout(const AttentionInputs& inputs, const Dropout& dropout, ConstField output,
                               ConstField log_sum, const AttentionGradients& gradients,
                               const Executor& executor) {
  if (output.element == Element::Float64)
    return Backward<double>(inputs, dropout, output, log_sum, gradients).run(executor);
  Backward<float>(inputs, dropout, output, log_sum, gradients).run(executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_with_dropout);
HWY_EXPORT(run_backward_with_dropout);

void attend_with_dropout(const AttentionInputs& inputs, const Dropout& dropout, Field output, Field log_sum,
                         const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_with_dropout)(inputs, dropout, output, log_sum, executor);
}

void attend_backward_with_dropout(const AttentionInputs& inputs, const Dropout& dropout, ConstField output,
                                  ConstField log_sum, const AttentionGradients& gradients,
                                  const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_backward_with_dropout)(inputs, dropout, output, log_sum, gradients, executor);
}

}  // namespace discosphere::detail
#endif
