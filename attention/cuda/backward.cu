// The gradients of neighbourhood attention, from recomputed scores. With g the output's gradient, a pair has
//
//   p = exp(score − log_sum),   d = p · (⟨g, value⟩ − ⟨g, output⟩),
//
// and adds scale · d · key to the query's gradient, scale · d · query to the key's, and p · g to the value's.
#include <discosphere/attention/cuda/pairs.h>

#include <cmath>

namespace discosphere::detail::gpu {
namespace {

template <class S>
struct Gradients {
  InputRows output;
  const S* log_sum;
  InputRows of_output;
  S* mean;
  OutputRows of_query;
  OutputRows of_key;
  OutputRows of_value;

  Gradients(const AttentionBackward& fields, int64_t heads)
      : output(fields.output, heads),
        log_sum(reinterpret_cast<const S*>(fields.log_sum.data)),
        of_output(fields.grad_output, heads),
        mean(reinterpret_cast<S*>(fields.mean.data)),
        of_query(fields.grad_query, heads),
        of_key(fields.grad_key, heads),
        of_value(fields.grad_value, heads) {}
};

template <class S, int Octets, bool Scatters>
struct QueryGradients {
  static constexpr int kThreads = kAttentionThreads;
  static constexpr int kResidentBlocks = kAttentionBlocks<S, Octets>;
  using Row = Head<S, Octets>;

  PairLayout layout;
  Operands<S> in;
  Gradients<S> grads;
  bool allow_vector_atomics;

  DISCOSPHERE_DEVICE void operator()() const {
    const PairWalker<S, Octets> walker(layout);
    const Seat& seat = walker.seat();
    const Row grad = walker.own(grads.of_output);
    const S mean = grad.dot(walker.own(grads.output), seat);
    if (!Scatters && seat.leads() && seat.lane == 0) grads.mean[walker.own_row()] = mean;
    const Row query = walker.own(in.query);
    const S log_sum = grads.log_sum[walker.own_row()];

    Row sum{};
    walker.for_each_partner(in.key, in.value, [&](const Partner& partner) {
      const S product = grad.dot(walker.staged(1, partner), seat);
      const Row key = walker.staged(0, partner);
      const S score = in.scale * query.dot(key, seat) + in.log_weights[partner.ring];
      if (!partner.real) return;
      const S p = std::exp(score - log_sum);
      const S d = p * (product - mean);
      sum.add(d, key);
      if constexpr (Scatters) {
        grads.of_key.accumulate(partner.row, seat, in.scale * d, query, allow_vector_atomics);
        grads.of_value.accumulate(partner.row, seat, p, grad, allow_vector_atomics);
      }
    });
    walker.finish(sum, in.scale, grads.of_query);
  }
};

// Runs after QueryGradients, which leaves the means.
template <class S, int Octets>
struct KeyGradients {
  static constexpr int kThreads = kAttentionThreads;
  static constexpr int kResidentBlocks = kAttentionBlocks<S, Octets>;
  using Row = Head<S, Octets>;

  PairLayout layout;
  Operands<S> in;
  Gradients<S> grads;

  DISCOSPHERE_DEVICE void operator()() const {
    const PairWalker<S, Octets> walker(layout);
    const Seat& seat = walker.seat();
    const Row key = walker.own(in.key);
    const Row value = walker.own(in.value);
    const S log_weight = in.log_weights[seat.tile.ring];

    Row key_sum{};
    Row value_sum{};
    walker.for_each_partner(in.query, grads.of_output, [&](const Partner& partner) {
      const S log_sum = grads.log_sum[partner.row];
      const S mean = grads.mean[partner.row];
      const Row query = walker.staged(0, partner);
      const Row grad = walker.staged(1, partner);
      const S score = in.scale * query.dot(key, seat) + log_weight;
      const S product = grad.dot(value, seat);
      if (!partner.real) return;
      const S p = std::exp(score - log_sum);
      key_sum.add(p * (product - mean), query);
      value_sum.add(p, grad);
    });
    walker.finish(key_sum, in.scale, grads.of_key);
    walker.finish(value_sum, 1, grads.of_value);
  }
};

template <bool Scatters>
void sweep_queries(const Gpu& gpu, const AttentionArguments& arguments, const Sweep& queries,
                   const AttentionBackward& fields) {
  const PairLayout layout(gpu, arguments, queries);
  with_head_type(arguments, [&]<class S>(S, auto octets) {
    launch(
        gpu, layout.blocks(), layout.shared_bytes,
        QueryGradients<S, decltype(octets)::value, Scatters>{
            layout, Operands<S>(arguments), Gradients<S>(fields, arguments.heads), gpu.allow_vector_atomics});
  });
}

}  // namespace

void attend_backward_scattering(const Gpu& gpu, const AttentionArguments& arguments, const Sweep& queries,
                                const AttentionBackward& fields) {
  sweep_queries<true>(gpu, arguments, queries, fields);
}

void attend_backward_gathering(const Gpu& gpu, const AttentionArguments& arguments, const Sweep& queries,
                               const Sweep& keys, const AttentionBackward& fields) {
  sweep_queries<false>(gpu, arguments, queries, fields);
  const PairLayout layout(gpu, arguments, keys);
  with_head_type(arguments, [&]<class S>(S, auto octets) {
    launch(gpu, layout.blocks(), layout.shared_bytes,
           KeyGradients<S, decltype(octets)::value>{layout, Operands<S>(arguments),
                                                    Gradients<S>(fields, arguments.heads)});
  });
}

}  // namespace discosphere::detail::gpu
