// The tangent of attention's output. With p a pair's share of the softmax and ds its score's tangent, that is
//
//   Σ p · (dv + (ds − Σ p · ds) · v):
//
// the mean of dv, plus the covariance of ds and v. Welford's update finds a covariance in one pass, from
// differences to the running means, so a large mean of the keys or the values cancels before any product.
#include <discosphere/attention/cuda/point_pairs.h>

namespace discosphere::detail::gpu {
namespace {

// Over the keys so far.
template <class S, int Parts>
struct Moments {
  using Row = Head<S, Parts>;

  S total = 0;        // of the weights
  S mean_change = 0;  // of ds
  Row mean_value{};
  Row sum{};  // the result times the total

  DISCOSPHERE_DEVICE void shrink(S factor) {
    total *= factor;
    sum.scale(factor);
  }

  // A key's terms other than dv.
  DISCOSPHERE_DEVICE void add(S weight, S change, const Row& value) {
    const S inverse = 1 / larger(total + weight, std::numeric_limits<S>::min());
    const S earlier_share = total * inverse;
    const S excess = change - mean_change;
    Row difference = value;
    difference.add(-1, mean_value);
    sum.add(weight * earlier_share * excess, difference);
    // The means move from the heavier side, so that a huge number with no weight rounds nothing away.
    S step = weight * inverse;
    if (weight > total) {
      mean_change = change;
      mean_value = value;
      step = -earlier_share;
    }
    mean_change += step * excess;
    mean_value.add(step, difference);
    total += weight;
  }
};

template <class S, int Parts, class Layout>
struct AttendTangent {
  static constexpr int kThreads = kAttentionThreads;
  static constexpr int kResidentBlocks = kAttentionBlocks<S, Parts>;
  using Row = Head<S, Parts>;

  Layout layout;
  Operands<S> in;
  InputRows query_tangent;
  InputRows key_tangent;
  InputRows value_tangent;
  OutputRows output_tangent;

  DISCOSPHERE_DEVICE void operator()() const {
    const typename Layout::template Walker<S, Parts> walker(layout);
    const TileThread& thread = walker.thread();
    const Row q = walker.own(in.query);
    const Row dq = walker.own(query_tangent);
    Peak<S> peak;
    Moments<S, Parts> moments;

    const auto absorb = [&](const auto& key) {
      const Row k = walker.staged(0, key);
      const S level = in.level(q.dot(k, thread));
      const S change = sum_over_lanes(dq.own_dot(k) + q.own_dot(walker.staged(1, key)), thread.lanes);
      if (!key.is_pair || !in.is_valid(key.row)) return;
      if (level > peak.level) moments.shrink(peak.raise(level, in));
      const S weight = in.weight(level, peak.level, key.ring);
      moments.add(weight, in.scale * change, walker.staged(2, key));
      moments.sum.add(weight, walker.staged(3, key));
    };
    walker.for_each_neighbor(in.key, key_tangent, absorb, in.value, value_tangent);

    // The covariance between the slices' means joins those within them. The second centring takes off what
    // the first has rounded.
    moments.shrink(peak.raise(thread.max_of_slices(peak.level), in));
    const S total = in.divisor(sum_in_all_slices(moments.total, thread) + (walker.has_neighbors() ? 0 : 1));
    S excess = moments.mean_change;
    for (int round = 0; round < 2; ++round)
      excess -= sum_in_all_slices(moments.total / total * excess, thread);
    moments.sum.add(moments.total * excess, moments.mean_value);
    walker.finish(moments.sum, 1 / total, output_tangent);
  }

  // Every thread of the block calls this.
  static DISCOSPHERE_DEVICE S sum_in_all_slices(S value, const TileThread& thread) {
    Values<S, 1> sum{value};
    thread.sum_slices<kThreads>(sum);
    return thread.max_of_slices(thread.leads() ? sum[0] : std::numeric_limits<S>::lowest());
  }
};

}  // namespace

void attend_tangent(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries,
                    const TangentFields& fields) {
  constexpr int kStagedFields = 4;
  with_layout(gpu, arguments, queries, kStagedFields,
              [&]<class S, class Layout>(S, auto parts, const Layout& layout) {
                using Kernel = AttendTangent<S, decltype(parts)::value, Layout>;
                const int64_t heads = arguments.heads;
                launch(gpu, layout.blocks(), layout.shared_bytes,
                       Kernel{layout, Operands<S>(arguments), InputRows(fields.query, heads),
                              InputRows(fields.key, heads), InputRows(fields.value, heads),
                              OutputRows(fields.output, heads)});
              });
}

}  // namespace discosphere::detail::gpu
