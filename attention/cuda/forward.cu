// Neighbourhood attention with an online softmax.
#include <discosphere/attention/cuda/point_pairs.h>

#include <cmath>

namespace discosphere::detail::gpu {
namespace {

// Every further slice stages the same window for fewer queries.
constexpr int64_t kMaxQuerySlices = 8;

template <class S, int Parts, class Layout>
struct Attend {
  static constexpr int kThreads = kAttentionThreads;
  static constexpr int kResidentBlocks = kAttentionBlocks<S, Parts>;
  using Row = Head<S, Parts>;

  Layout layout;
  Operands<S> in;
  OutputRows output;
  S* log_sum;

  DISCOSPHERE_DEVICE void operator()() const {
    const typename Layout::template Walker<S, Parts> walker(layout);
    const TileThread& thread = walker.thread();
    const Row query = walker.own(in.query);
    Peak<S> peak;
    Values<S, 1> total{};
    Row sum{};
    const auto raise_peak = [&](S level) {
      const S factor = peak.raise(level, in);
      total[0] *= factor;
      sum.scale(factor);
    };

    walker.for_each_neighbor(in.key, in.value, [&](const auto& key) {
      const S level = in.level(query.dot(walker.staged(0, key), thread));
      if (!key.is_pair || !in.is_valid(key.row)) return;
      if (level > peak.level) raise_peak(level);
      const S weight = in.weight(level, peak.level, key.ring);
      total[0] += weight;
      sum.add(weight, walker.staged(1, key));
    });

    raise_peak(thread.max_of_slices(peak.level));
    thread.sum_slices<kThreads>(total);
    if (!walker.has_neighbors()) {
      total[0] = 1;
      peak.level = 0;
    }
    walker.finish(sum, 1 / in.divisor(total[0]), output);
    if (thread.leads() && thread.lane == 0)
      store_one(log_sum + walker.own_row(), in.score(peak.level) + std::log(total[0]));
  }
};

}  // namespace

TileOptions attention_tile_options(const AttentionArguments& arguments) {
  return {kAttentionThreads / HeadShape(arguments.head_width()).lanes, kMaxQuerySlices,
          TileOptions::kOneBand};
}

void attend(const Gpu& gpu, const AttentionArguments& arguments, const Walk& queries, Field output,
            Field log_sum) {
  with_layout(gpu, arguments, queries, /*staged_fields=*/2,
              [&]<class S, class Layout>(S, auto parts, const Layout& layout) {
                launch(gpu, layout.blocks(), layout.shared_bytes,
                       Attend<S, decltype(parts)::value, Layout>{layout, Operands<S>(arguments),
                                                                 OutputRows(output, arguments.heads),
                                                                 reinterpret_cast<S*>(log_sum.data)});
              });
}

}  // namespace discosphere::detail::gpu
