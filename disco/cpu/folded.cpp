// For tiny groups, the weights are folded into each ring's filter first: F[pair of channels][tap] =
// Σ_k weight · Ψ_k. That drops the factor K from the work per point. Rings are turned into one row per
// channel, so that longitudes fill the vector lanes however few the channels are.
//
// Rows are also split by phase. A source ring becomes `shift` rows and a target ring `phases` rows, all one
// period long, and every tap is then a plain offset between two rows.
#include <discosphere/disco/cost_model.h>
#include <discosphere/disco/cpu/kernel_shapes.h>
#include <discosphere/disco/cpu/kernels.h>
#include <discosphere/support/scratch.h>

#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/disco/cpu/folded.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/disco/cpu/ring_rows-inl.h>
#include <discosphere/simd/gemm-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

constexpr int kSpan = folded_span(kRegisters);
// A lone target needs a longer span, to hide the latency of a multiply-add.
constexpr int kLoneSpan = 8;
// Groups are taken a few at a time, so that the source rings under a disk stay in cache.
constexpr int64_t kBlockChannels = 48;
// A thread's part starts by reading all rings under its first disk. So many rings pay for that, and divide
// evenly.
constexpr int64_t kRingsPerPart = 16;
constexpr int64_t kMaxFoldedValues = int64_t{1} << 21;

// The taps of one phase of one target ring, for one group.
template <class T>
struct Taps {
  const T* source;  // the rows of the group's first source channel
  int64_t source_stride;
  int64_t sources;
  const int64_t* offsets;  // into a channel's rows
  int64_t count;
  T* folded;  // F for the first pair of channels, or its gradient
  int64_t folded_target_stride;
  int64_t folded_source_stride;
  int64_t length;  // of a target row: a multiple of kSpan vectors
};

template <int Targets, class T, int Span = Targets == 1 ? kLoneSpan : kSpan>
HWY_NOINLINE void apply_taps(const Taps<T>& taps, T* out, int64_t out_stride, int64_t start = 0) {
  for (; start + Span * kLanes<T> <= taps.length; start += Span * kLanes<T>) {
    Vector<T> sum[Targets][Span];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Targets * Span; ++i) sum[i / Span][i % Span] = hn::Zero(kTag<T>);
    for (int64_t s = 0; s < taps.sources; ++s) {
      const T* row = taps.source + s * taps.source_stride + start;
      const T* folded = taps.folded + s * taps.folded_source_stride;
      for (int64_t tap = 0; tap < taps.count; ++tap) {
        const T* from = row + taps.offsets[tap];
        Vector<T> factor[Targets];
        DISCOSPHERE_UNROLL
        for (int t = 0; t < Targets; ++t) factor[t] = broadcast(folded[t * taps.folded_target_stride + tap]);
        DISCOSPHERE_UNROLL
        for (int v = 0; v < Span; ++v) {
          const Vector<T> value = load(from + v * kLanes<T>);
          DISCOSPHERE_UNROLL
          for (int t = 0; t < Targets; ++t) sum[t][v] = hn::MulAdd(factor[t], value, sum[t][v]);
        }
      }
    }
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Targets * Span; ++i)
      store(sum[i / Span][i % Span], out + i / Span * out_stride + start + i % Span * kLanes<T>);
  }
  if constexpr (Span > kSpan) apply_taps<Targets, T, kSpan>(taps, out, out_stride, start);
}

// The gradient of F: each tap's correlation between a source row and a row of the layer's input.
template <int Targets, class T, int Span = Targets == 1 ? kLoneSpan : kSpan>
HWY_NOINLINE void correlate_taps(const Taps<T>& taps, const T* layer_input, int64_t input_stride) {
  // A tile runs on from one source channel's taps to the next one's.
  for (int64_t s = 0, tap = 0, left = taps.sources * taps.count; left > 0;) {
    const T* rows[Span];
    T* results[Span];
    Vector<T> sum[Targets][Span];
    DISCOSPHERE_UNROLL
    for (int j = 0; j < Span; ++j) {  // the last tap repeats
      rows[j] = taps.source + s * taps.source_stride + taps.offsets[tap];
      results[j] = taps.folded + s * taps.folded_source_stride + tap;
      if (--left > 0 && ++tap == taps.count) {
        tap = 0;
        ++s;
      }
    }
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Targets * Span; ++i) sum[i / Span][i % Span] = hn::Zero(kTag<T>);
    for (int64_t at = 0; at < taps.length; at += kLanes<T>) {
      Vector<T> factor[Targets];
      DISCOSPHERE_UNROLL
      for (int t = 0; t < Targets; ++t) factor[t] = load(layer_input + t * input_stride + at);
      DISCOSPHERE_UNROLL
      for (int j = 0; j < Span; ++j) {
        const Vector<T> value = load(rows[j] + at);
        DISCOSPHERE_UNROLL
        for (int t = 0; t < Targets; ++t) sum[t][j] = hn::MulAdd(factor[t], value, sum[t][j]);
      }
    }
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Targets * Span; ++i) {
      results[i % Span][i / Span * taps.folded_target_stride] =
          hn::GetLane(hn::SumOfLanes(kTag<T>, sum[i / Span][i % Span]));
    }
  }
}

// Sizes that all workers share.
struct Layout {
  int64_t period;     // the points in one row
  int64_t length;     // the same, padded
  int64_t halo = 0;   // how far taps reach to either side in a source row
  int64_t slots = 1;  // the most source rings under one disk
  int64_t most_taps = 1;
  int64_t block_groups = 1;

  int64_t source_row() const { return length + 2 * halo; }
};

template <class T>
Layout lay_out(const Pass& pass, const RingList& rings, int64_t workers) {
  const Footprint& footprint = pass.footprint();
  const int64_t period = footprint.target().nlon / footprint.phases();
  Layout layout{period, round_up(period, kSpan * kLanes<T>)};
  for (const int64_t ring : rings) {
    layout.slots = std::max(layout.slots, footprint.source_rings({ring, ring + 1}).size());
    layout.most_taps = std::max(layout.most_taps, footprint.ring_taps(ring));
    for (const Arc& arc : footprint.arcs(ring)) {
      const Run last = footprint.run(arc, footprint.phases() - 1);
      const int64_t reach = std::max(-footprint.run(arc, 0).first, last.first + last.length);
      layout.halo = std::max(layout.halo, round_up(ceil_div(reach, footprint.shift()), kLanes<T>));
    }
  }
  const auto [groups, sources, targets] = pass.mixing;
  const int64_t fewest_blocks = ceil_div(kRingsPerPart * workers, pass.source.batch * std::ssize(rings));
  const int64_t most =
      std::min({kBlockChannels / std::max(sources, targets),
                kMaxFoldedValues / (sources * targets * layout.most_taps), ceil_div(groups, fewest_blocks)});
  layout.block_groups = std::clamp<int64_t>(most, 1, groups);
  return layout;
}

template <class T>
class FoldedRings {
 public:
  FoldedRings(const Pass& pass, const Layout& layout)
      : pass_(pass),
        footprint_(pass.footprint()),
        layout_(layout),
        basis_size_(pass.basis_size),
        pairs_(pass.mixing.sources * pass.mixing.targets),
        // One more vector keeps the channels of a transposed tile in different cache sets.
        source_stride_(footprint_.shift() * layout.source_row() + kLanes<T>),
        target_stride_(footprint_.phases() * layout.length + kLanes<T>),
        slot_size_(layout.block_groups * pass.mixing.sources * source_stride_),
        sources_(layout.slots * slot_size_),
        targets_(layout.block_groups * pass.mixing.targets * target_stride_),
        values_(round_up(layout.most_taps, kLanes<T>) * round_up(basis_size_, kLanes<T>)),
        folded_(layout.block_groups * pairs_ * round_up(layout.most_taps, kLanes<T>)),
        held_(layout.slots) {}

  // `gradient` has a row of K numbers, padded to whole vectors, for each pair of channels.
  void run(int64_t sample, Range groups, int64_t ring, T* gradient) {
    if (sample != sample_ || groups.begin != groups_.begin) std::ranges::fill(held_, -1);
    sample_ = sample;
    groups_ = groups;
    for (const Arc& arc : footprint_.arcs(ring)) hold_source_ring(arc.source_ring);
    list_taps(ring);
    if (pass_.target) make_target(ring);
    if (pass_.layer_input && !taps_.empty()) add_gradient(ring, gradient);
  }

 private:
  void hold_source_ring(int64_t ring) {
    if (std::exchange(held_[ring % layout_.slots], ring) == ring) return;
    const int64_t period = layout_.period;
    T* slot = &sources_[ring % layout_.slots * slot_size_ + layout_.halo];
    read_ring_rows<T>(pass_.source, pass_.source.at(sample_, ring, 0, groups_.begin * pass_.mixing.sources),
                      {slot, groups_.size() * pass_.mixing.sources, source_stride_, footprint_.shift(),
                       layout_.source_row()});
    for (int64_t c = 0; c < groups_.size() * pass_.mixing.sources; ++c) {
      for (int64_t phase = 0; phase < footprint_.shift(); ++phase) {
        T* row = slot + c * source_stride_ + phase * layout_.source_row();
        const int64_t end = layout_.length + layout_.halo;
        for (int64_t i = period; i < end; i += period) std::copy_n(row, std::min(period, end - i), row + i);
        for (int64_t i = 0; i < layout_.halo; i += period) {
          const int64_t count = std::min(period, layout_.halo - i);
          std::copy_n(row + period - count, count, row - i - count);
        }
      }
    }
  }

  void list_taps(int64_t ring) {
    const int64_t shift = footprint_.shift();
    taps_.clear();
    offsets_.clear();
    phase_begin_.assign(1, 0);
    for (int64_t phase = 0; phase < footprint_.phases(); ++phase) {
      for (const Arc& arc : footprint_.arcs(ring)) {
        const Run run = footprint_.run(arc, phase);
        for (int64_t p = run.first; p < run.first + run.length; ++p) {
          taps_.push_back(run.tap + (p - run.first) * footprint_.run_tap_step());
          offsets_.push_back(arc.source_ring % layout_.slots * slot_size_ +
                             wrap(p, shift) * layout_.source_row() + layout_.halo + floor_div(p, shift));
        }
      }
      phase_begin_.push_back(std::ssize(taps_));
    }
  }

  T value(int64_t tap, int64_t k) const {
    return static_cast<T>(pass_.stencil->values[taps_[tap] * basis_size_ + k]);
  }
  int64_t folded_stride() const { return round_up(std::ssize(taps_), kLanes<T>); }

  // Calls apply(how many targets, as a constant; their taps; their first row) for every row of the target.
  template <class Apply>
  void for_each_tile(const Apply& apply) const {
    const int64_t sources = pass_.mixing.sources;
    const int64_t targets = pass_.mixing.targets;
    const auto pair = [&](int64_t group, int64_t t, int64_t s) {
      return pass_.weight_offset(group, t, s) / basis_size_ * folded_stride();
    };
    for (int64_t group = 0; group < groups_.size(); ++group) {
      for (int64_t phase = 0; phase < footprint_.phases(); ++phase) {
        const int64_t first = phase_begin_[phase];
        for (int64_t t = 0; t < targets; t += kFoldedTargets) {
          const Taps<T> taps{&sources_[group * sources * source_stride_],
                             source_stride_,
                             sources,
                             offsets_.data() + first,
                             phase_begin_[phase + 1] - first,
                             &folded_[pair(group, t, 0) + first],
                             pair(0, 1, 0),
                             pair(0, 0, 1),
                             layout_.length};
          T* row = &targets_[(group * targets + t) * target_stride_ + phase * layout_.length];
          with_constant<kFoldedTargets>(std::min<int64_t>(kFoldedTargets, targets - t),
                                        [&](auto count) HWY_ATTR { apply(count, taps, row); });
        }
      }
    }
  }

  void make_target(int64_t ring) {
    if (!taps_.empty()) {
      const Panels<T> panels(basis_size_, std::ssize(taps_));
      panels.fill(values_.data(), [&](int64_t k, int64_t tap) { return value(tap, k); });
      const T* weight = static_cast<const T*>(pass_.weight) + groups_.begin * pairs_ * basis_size_;
      multiply<T>({weight, basis_size_, 1}, groups_.size() * pairs_, basis_size_, values_.data(), panels,
                  product_in(folded_.data(), folded_stride(), false));
    }
    for_each_tile([&](auto count, const Taps<T>& taps, T* row)
                      HWY_ATTR { apply_taps<count(), T>(taps, row, target_stride_); });

    const int64_t first = groups_.begin * pass_.mixing.targets;
    const T* bias = pass_.bias ? static_cast<const T*>(pass_.bias) + first : nullptr;
    write_ring_rows<T>(target_rows(), bias, pass_.target, pass_.target.at(sample_, ring, 0, first));
  }

  RingRows<T> target_rows() const {
    return {targets_.data(), groups_.size() * pass_.mixing.targets, target_stride_, footprint_.phases(),
            layout_.length};
  }

  void add_gradient(int64_t ring, T* gradient) {
    read_ring_rows<T>(pass_.layer_input,
                      pass_.layer_input.at(sample_, ring, 0, groups_.begin * pass_.mixing.targets),
                      target_rows());
    for_each_tile([&](auto count, Taps<T> taps, const T* row) HWY_ATTR {
      taps.length = round_up(layout_.period, kLanes<T>);  // the input's last vector ends in zeros
      correlate_taps<count(), T>(taps, row, target_stride_);
    });
    const Panels<T> panels(std::ssize(taps_), basis_size_);
    panels.fill(values_.data(), [&](int64_t tap, int64_t k) { return value(tap, k); });
    multiply<T>({folded_.data(), folded_stride(), 1}, groups_.size() * pairs_, std::ssize(taps_),
                values_.data(), panels,
                product_in(gradient + groups_.begin * pairs_ * panels.padded_columns(),
                           panels.padded_columns(), true));
  }

  const Pass& pass_;
  const Footprint& footprint_;
  Layout layout_;
  int64_t basis_size_;
  int64_t pairs_;  // per group
  int64_t source_stride_;
  int64_t target_stride_;
  int64_t slot_size_;
  Scratch<T> sources_;  // [ring mod slots][channel][row]
  Scratch<T> targets_;  // [channel][row], of the target or the layer's input
  Scratch<T> values_;
  Scratch<T> folded_;  // [pair][tap]

  int64_t sample_ = -1;
  Range groups_;
  std::vector<int64_t> held_;  // the ring in each slot
  std::vector<int64_t> taps_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> phase_begin_;
};

template <class T>
void fold_and_apply(const Pass& pass, const RingList& rings, const Executor& executor) {
  const Layout layout = lay_out<T>(pass, rings, executor.workers);
  const Mixing& mixing = pass.mixing;
  const int64_t count = std::ssize(rings);
  const int64_t blocks = ceil_div(mixing.groups, layout.block_groups);
  const auto groups_of = [&](int64_t item) {
    const int64_t first = item / count % blocks * layout.block_groups;
    return Range{first, std::min(first + layout.block_groups, mixing.groups)};
  };
  const CostModel model(pass);
  std::vector<double> costs;  // for one group
  for (const int64_t ring : rings)
    costs.push_back(model.direct(DirectKernel::Folded, ring) / static_cast<double>(mixing.groups));
  const auto cost = [&](int64_t item) {
    return costs[item % count] * static_cast<double>(groups_of(item).size());
  };

  const int64_t size = pass.basis_size;
  const int64_t stride = round_up(size, kLanes<T>);
  const int64_t pairs = pass.layer_input ? mixing.groups * mixing.sources * mixing.targets : 0;
  const int64_t items = pass.source.batch * blocks * count;
  const int64_t long_parts =
      executor.workers * std::max<int64_t>(items / kRingsPerPart / executor.workers, 1);
  const auto parts =
      split_by_cost(items, std::min(long_parts, executor.parts_with_sums(pairs * stride * sizeof(T))), cost);
  const Scratch<T> gradients(std::ssize(parts) * pairs * stride);
  run_parts(executor, parts, cost, [&](int64_t part) HWY_ATTR {
    T* gradient = gradients.data() + part * pairs * stride;
    std::fill_n(gradient, pairs * stride, T{0});
    FoldedRings<T> worker(pass, layout);
    for (int64_t item = parts[part].begin; item < parts[part].end; ++item) {
      worker.run(item / count / blocks, groups_of(item), rings[item % count], gradient);
    }
  });
  for (int64_t row = 0; row < std::ssize(parts) * pairs; ++row) {
    for (int64_t k = 0; k < size; ++k)
      static_cast<T*>(pass.gradient)[row % pairs * size + k] += gradients[row * stride + k];
  }
}

}  // namespace

void run_folded(const Pass& pass, const RingList& rings, const Executor& executor) {
  if (pass.source.element == Element::Float64) return fold_and_apply<double>(pass, rings, executor);
  fold_and_apply<float>(pass, rings, executor);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_folded);

void convolve_folded(const Pass& pass, const RingList& rings, const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_folded)(pass, rings, executor);
}

}  // namespace discosphere::detail
#endif
