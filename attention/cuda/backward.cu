// The gradients of neighbourhood attention, from recomputed scores. With p a pair's share of the softmax and
// g the output's gradient, the pair has
//
//   d = p · (⟨g, value⟩ − Σ p · ⟨g, value⟩),
//
// and adds scale · d · key to the query's gradient, scale · d · query to the key's, and p · g to the value's.
// A query's d must sum to 0, or the keys' mean enters its gradient. The forward pass's rounded output and
// log-sum-exp are too coarse for that, so a first pass sums the very numbers that the others compute.
#include <discosphere/attention/cuda/point_pairs.h>

namespace discosphere::detail::gpu {
namespace {

template <class S>
struct Gradients {
  InputRows output;
  InputRows of_output;
  Softmax<S>* softmaxes;
  OutputRows of_query;
  OutputRows of_key;
  OutputRows of_value;
  const bool* only_if;

  Gradients(const AttentionBackward& fields, int64_t heads)
      : output(fields.output, heads),
        of_output(fields.grad_output, heads),
        softmaxes(static_cast<Softmax<S>*>(fields.scratch)),
        of_query(fields.grad_query, heads),
        of_key(fields.grad_key, heads),
        of_value(fields.grad_value, heads),
        only_if(fields.only_if) {}

  DISCOSPHERE_DEVICE bool wanted() const { return only_if == nullptr || *only_if; }
};

template <class S, int Parts, class Layout>
struct FindSoftmaxes {
  static constexpr int kThreads = kAttentionThreads;
  static constexpr int kResidentBlocks = kAttentionBlocks<S, Parts>;
  using Row = Head<S, Parts>;

  Layout layout;
  Operands<S> in;
  Gradients<S> grads;

  DISCOSPHERE_DEVICE void operator()() const {
    if (!grads.wanted()) return;
    const typename Layout::template Walker<S, Parts> walker(layout);
    const TileThread& thread = walker.thread();
    const Row grad = walker.own(grads.of_output);
    const S mean = grad.dot(walker.own(grads.output), thread);
    const Row query = walker.own(in.query);

    Peak<S> peak;
    Values<S, 2> sums{};  // of the weights, and of the weighted differences from the mean
    walker.for_each_neighbor(in.key, in.value, [&](const auto& key) {
      const S product = grad.dot(walker.staged(1, key), thread);
      const S level = in.level(query.dot(walker.staged(0, key), thread));
      if (!key.is_pair || !in.is_valid(key.row)) return;
      if (level > peak.level) sums = sums.times(peak.raise(level, in));
      sums.add(in.weight(level, peak.level, key.ring), {1, product - mean});
    });
    sums = sums.times(peak.raise(thread.max_of_slices(peak.level), in));
    thread.sum_slices<kThreads>(sums);
    if (thread.leads() && thread.lane == 0)
      store_one(grads.softmaxes + walker.own_row(), {peak.level, 1 / sums[0], mean, sums[1] / sums[0]});
  }
};

template <class S, int Parts, class Layout, bool Scatters>
struct QueryGradients {
  static constexpr int kThreads = kAttentionThreads;
  static constexpr int kResidentBlocks = kAttentionBlocks<S, Parts>;
  using Row = Head<S, Parts>;

  Layout layout;
  Operands<S> in;
  Gradients<S> grads;
  bool allow_vector_atomics;

  DISCOSPHERE_DEVICE void operator()() const {
    if (!grads.wanted()) return;
    const typename Layout::template Walker<S, Parts> walker(layout);
    const TileThread& thread = walker.thread();
    const Row grad = walker.own(grads.of_output);
    const Row query = walker.own(in.query);
    const Softmax<S> softmax = load_one(grads.softmaxes + walker.own_row());

    Row sum{};
    walker.for_each_neighbor(in.key, in.value, [&](const auto& neighbor) {
      const S product = grad.dot(walker.staged(1, neighbor), thread);
      const Row key = walker.staged(0, neighbor);
      const S dot = query.dot(key, thread);
      if (!neighbor.is_pair || !in.is_valid(neighbor.row)) return;
      const S p = softmax.share(dot, neighbor.ring, in);
      const S d = p * softmax.centred(product);
      sum.add(d, key);
      if constexpr (Scatters) {
        grads.of_key.accumulate(neighbor.row, thread, in.scale * d, query, allow_vector_atomics);
        grads.of_value.accumulate(neighbor.row, thread, p, grad, allow_vector_atomics);
      }
    });
    walker.finish(sum, in.scale, grads.of_query);
  }
};

template <class S, int Parts, class Layout>
struct KeyGradients {
  static constexpr int kThreads = kAttentionThreads;
  static constexpr int kResidentBlocks = kAttentionBlocks<S, Parts>;
  using Row = Head<S, Parts>;

  Layout layout;
  Operands<S> in;
  Gradients<S> grads;

  DISCOSPHERE_DEVICE void operator()() const {
    if (!grads.wanted()) return;
    const typename Layout::template Walker<S, Parts> walker(layout);
    const TileThread& thread = walker.thread();
    const Row key = walker.own(in.key);
    const Row value = walker.own(in.value);

    const bool is_valid = in.is_valid(walker.own_row());

    Row key_sum{};
    Row value_sum{};
    walker.for_each_neighbor(in.query, grads.of_output, [&](const auto& neighbor) {
      const Softmax<S> softmax = load_one(grads.softmaxes + neighbor.row);
      const Row query = walker.staged(0, neighbor);
      const Row grad = walker.staged(1, neighbor);
      const S dot = query.dot(key, thread);
      const S product = grad.dot(value, thread);
      if (!neighbor.is_pair || !is_valid) return;
      const S p = softmax.share(dot, walker.own_ring(), in);
      key_sum.add(p * softmax.centred(product), query);
      value_sum.add(p, grad);
    });
    walker.finish(key_sum, in.scale, grads.of_key);
    walker.finish(value_sum, 1, grads.of_value);
  }
};

template <bool Scatters>
void visit_queries(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries,
                   const AttentionBackward& fields) {
  with_layout(gpu, arguments, queries, /*staged_fields=*/2,
              [&]<class S, class Layout>(S, auto parts, const Layout& layout) {
                const Operands<S> in(arguments);
                const Gradients<S> grads(fields, arguments.heads);
                launch(gpu, layout.blocks(), layout.shared_bytes,
                       FindSoftmaxes<S, decltype(parts)::value, Layout>{layout, in, grads});
                launch(gpu, layout.blocks(), layout.shared_bytes,
                       QueryGradients<S, decltype(parts)::value, Layout, Scatters>{
                           layout, in, grads, gpu.allow_vector_atomics()});
              });
}

}  // namespace

void attend_backward_scattering(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries,
                                const AttentionBackward& fields) {
  visit_queries<true>(gpu, arguments, queries, fields);
}

void attend_backward_gathering(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries,
                               const Walk& keys, const AttentionBackward& fields) {
  visit_queries<false>(gpu, arguments, queries, fields);
  with_layout(gpu, arguments, keys, /*staged_fields=*/2,
              [&]<class S, class Layout>(S, auto parts, const Layout& layout) {
                launch(gpu, layout.blocks(), layout.shared_bytes,
                       KeyGradients<S, decltype(parts)::value, Layout>{
                           layout, Operands<S>(arguments), Gradients<S>(fields, arguments.heads)});
              });
}

}  // namespace discosphere::detail::gpu
