// Applies a stencil to a tile of consecutive target points, with channels in the vector lanes.
#if defined(DISCOSPHERE_DISCO_TILE_GATHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_TILE_GATHER_INL_H
#undef DISCOSPHERE_DISCO_TILE_GATHER_INL_H
#else
#define DISCOSPHERE_DISCO_TILE_GATHER_INL_H
#endif

#include <discosphere/disco/cost_model.h>
#include <discosphere/simd/points-inl.h>
#include <discosphere/support/integer.h>
#include <discosphere/support/scratch.h>

#include <vector>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// The inner loop holds functions × slots sums, one source vector per slot and one tap value.
inline constexpr int kSlots = 3;
// Coprime longitudes give each point of a ring its own taps, so a narrow layer has no more slots than this.
inline constexpr int kFewSlots = 2;
template <int Slots>
inline constexpr int kFunctionsAtOnce = std::min((kRegisters - 1) / Slots - 1, 9);
// To skip a table's zeros, it takes one function at a time, with its own list of taps.
inline constexpr int kSparseSlots = 8;

struct ListedTap {
  int64_t in_window;
  int64_t in_values;  // of function 0
};

// One vector of channels at one target point.
template <class T>
struct Slot {
  const T* window;
  T* out;
  int64_t width;  // the channels in the vector, and the distance in `out` from one function to the next
};

template <int Functions, int Slots, class T>
HWY_NOINLINE void sum_taps(std::span<const Slot<T>> slots, std::span<const ListedTap> taps, const T* values,
                           int64_t first_function) {
  values += first_function;
  for (const Slot<T>* slot = slots.data(); slot < slots.data() + slots.size(); slot += Slots) {
    Vector<T> sum[Slots][Functions];
    const T* window[Slots];
    DISCOSPHERE_UNROLL
    for (int s = 0; s < Slots; ++s) {
      window[s] = slot[s].window;
      DISCOSPHERE_UNROLL
      for (int k = 0; k < Functions; ++k) sum[s][k] = hn::Zero(kTag<T>);
    }
    for (const ListedTap tap : taps) {
      Vector<T> source[Slots];
      DISCOSPHERE_UNROLL
      for (int s = 0; s < Slots; ++s) source[s] = load(window[s] + tap.in_window);
      DISCOSPHERE_UNROLL
      for (int k = 0; k < Functions; ++k) {
        const Vector<T> factor = broadcast(values[tap.in_values + k]);
        DISCOSPHERE_UNROLL
        for (int s = 0; s < Slots; ++s) sum[s][k] = hn::MulAdd(factor, source[s], sum[s][k]);
      }
    }
    // A partial vector spills into the next function's place, which is stored after it.
    DISCOSPHERE_UNROLL
    for (int s = 0; s < Slots; ++s) {
      const int64_t width = slot[s].width;
      T* out = slot[s].out + first_function * width;
      DISCOSPHERE_UNROLL
      for (int k = 0; k < Functions; ++k) store(sum[s][k], out + k * width);
    }
  }
}

// The source points under a tile are first copied into a window: converted, unwrapped at the date line,
// aligned, and one vector of channels after the other. The sums then read consecutive cache lines.
template <class T>
class TileGather {
 public:
  // Tiles start at multiples of the footprint's phases and have at most `periods` times as many points.
  TileGather(const Pass& pass, int64_t periods, int64_t max_width)
      : pass_(pass),
        footprint_(pass.footprint()),
        periods_(periods),
        max_vectors_(ceil_div(max_width, kLanes<T>)),
        uses_taps_once_(periods * footprint_.phases() == footprint_.target().nlon &&
                        pass.mixing.groups == 1 && pass.mixing.sources <= max_width) {}

  // Where a row of the result holds channel c of `width` under function k. Rows have no gaps, and need
  // one spare vector at the end.
  static int64_t column(int64_t c, int64_t k, int64_t width, int64_t basis_size) {
    const int64_t start = c / kLanes<T> * kLanes<T>;
    return start * basis_size + k * std::min(kLanes<T>, width - start) + c - start;
  }

  void select_ring(int64_t ring, const ReducedRing& reduced) {
    ring_ = ring;
    reduced_ = &reduced;
    sparse_ = !reduced.reduced() && skips_zeros(*pass_.plan);
    lay_out_window();
    const int64_t taps = footprint_.ring_taps(ring);
    values_.reserve(taps * functions());
    taps_.reserve(taps * (sparse_ ? functions() : 1));
    if (!uses_taps_once_) list_taps({0, footprint_.phases()});
  }

  bool has_taps(int64_t phase) const { return footprint_.has_taps(ring_, phase); }

  void gather(int64_t sample, Range points, Range channels, T* rows, int64_t row_stride) {
    const int64_t phases = footprint_.phases();
    const int64_t periods = points.size() / phases;
    fill_window(sample, points.begin / phases, periods, channels);

    for (int64_t phase = 0; phase < phases; ++phase) {
      if (uses_taps_once_) list_taps({phase, phase + 1});
      const int64_t listed = uses_taps_once_ ? 0 : phase;
      list_slots(periods, channels.size(), rows + phase * row_stride, phases * row_stride);
      for (int64_t k = 0; sparse_ && k < functions(); ++k)
        sum_taps<1, kSparseSlots, T>(slots_, list(listed * functions() + k), values_.data(), k);
      if (!sparse_) slots_.size() == kFewSlots ? sum_densely<kFewSlots>(listed) : sum_densely<kSlots>(listed);
    }
  }

 private:
  // K, or fewer on a reduced ring.
  int64_t functions() const { return reduced_->rank; }

  template <int Slots>
  void sum_densely(int64_t listed) const {
    const int64_t step = even_step(functions(), kFunctionsAtOnce<Slots>);
    for (int64_t k = 0; k < functions(); k += step) {
      with_constant<kFunctionsAtOnce<Slots>>(std::min(step, functions() - k), [&](auto count) HWY_ATTR {
        sum_taps<count(), Slots, T>(slots_, list(listed), values_.data(), k);
      });
    }
  }

  // The source points on one arc that the first period of a tile reaches, and their place in the window.
  struct Stretch {
    int64_t ring;
    int64_t first;
    int64_t length;
    int64_t position;
  };

  void lay_out_window() {
    stretches_.clear();
    positions_ = 0;
    for (const Arc& arc : footprint_.arcs(ring_)) {
      const int64_t first = footprint_.run(arc, 0).first;
      const Run last = footprint_.run(arc, footprint_.phases() - 1);
      stretches_.push_back({arc.source_ring, first, last.first + last.length - first, positions_});
      positions_ += stretches_.back().length + (periods_ - 1) * footprint_.shift();
    }
    window_.reserve(positions_ * max_vectors_ * kLanes<T>);
  }

  // An arc's taps of one phase lie far apart in the table, and come together here.
  HWY_NOINLINE void list_taps(Range phases) {
    constexpr int64_t kPhasesAhead = 2;
    const int64_t size = functions();
    const int64_t direction = reduced_->reduced() ? 1 : footprint_.tap_step();
    const int64_t step = direction * footprint_.phases() * size;
    const auto first_tap = [&](const Arc& arc, const Run& run) {
      return (run.tap - arc.tap) * footprint_.tap_step();
    };
    int64_t place = 0;
    list_begin_.assign(1, 0);
    for (int64_t phase = phases.begin; phase < phases.end; ++phase) {
      const Stretch* stretch = stretches_.data();
      ListedTap* listed = taps_.data() + list_begin_.back();
      int64_t earlier_taps = 0;
      for (const Arc& arc : footprint_.arcs(ring_)) {
        const Run run = footprint_.run(arc, phase);
        const double* const table = reduced_->reduced() ? &reduced_->values[earlier_taps * size]
                                                        : &pass_.stencil->values[arc.tap * size];
        const int64_t position = stretch->position + run.first - stretch->first;
        int64_t own = first_tap(arc, run) * direction * size;
        int64_t later = first_tap(arc, footprint_.run(arc, phase + kPhasesAhead)) * direction * size;
        for (int64_t n = 0; n < run.length; ++n, own += step, later += step, place += size) {
          __builtin_prefetch(table + later, 0, 2);
          __builtin_prefetch(table + later + size - 1, 0, 2);
          convert(table + own, size, &values_[place]);
          *listed++ = {(position + n) * kLanes<T>, place};
        }
        ++stretch;
        earlier_taps += arc.length;
      }
      sparse_ ? list_by_function(listed - taps_.data()) : list_begin_.push_back(listed - taps_.data());
    }
  }

  // std::copy_n takes longer to set up its loop than to convert so few.
  static HWY_INLINE void convert(const double* HWY_RESTRICT from, int64_t count, T* HWY_RESTRICT to) {
    constexpr int64_t kStep = 4;
    for (int64_t k = 0; count < kStep && k < count; ++k) to[k] = static_cast<T>(from[k]);
    for (int64_t k = 0; count >= kStep && k < count; k += kStep) {
      const int64_t first = std::min(k, count - kStep);
      std::copy_n(from + first, kStep, to + first);
    }
  }

  // Replaces the last phase's taps. One with only zeros stays with function 0, so that a NaN reaches its
  // whole disk.
  void list_by_function(int64_t end) {
    const std::vector<ListedTap> all(taps_.data() + list_begin_.back(), taps_.data() + end);
    end = list_begin_.back();
    for (int64_t k = 0; k < functions(); ++k) {
      for (const ListedTap tap : all) {
        const T* const values = &values_[tap.in_values];
        if (values[k] != 0 || (k == 0 && std::count(values, values + functions(), T{0}) == functions()))
          taps_[end++] = tap;
      }
      list_begin_.push_back(end);
    }
  }

  std::span<const ListedTap> list(int64_t number) const {
    return {taps_.data() + list_begin_[number], taps_.data() + list_begin_[number + 1]};
  }

  void fill_window(int64_t sample, int64_t first_period, int64_t periods, Range channels) {
    const ConstField& source = pass_.source;
    for (const Stretch& stretch : stretches_) {
      const int64_t length = stretch.length + (periods - 1) * footprint_.shift();
      int64_t point = wrap(stretch.first + first_period * footprint_.shift(), source.nlon);
      for (int64_t done = 0; done < length; point = 0) {
        const int64_t count = std::min(length - done, source.nlon - point);
        read_points<T>(source, source.at(sample, stretch.ring, point, channels.begin), count, channels.size(),
                       {&window_[(stretch.position + done) * kLanes<T>], kLanes<T>, positions_ * kLanes<T>});
        done += count;
      }
    }
  }

  void list_slots(int64_t periods, int64_t width, T* rows, int64_t period_stride) {
    const int64_t used = periods * ceil_div(width, kLanes<T>);
    slots_.resize(round_up(used, sparse_ ? kSparseSlots : (used <= kFewSlots ? kFewSlots : kSlots)));
    Slot<T>* slot = slots_.data();
    for (int64_t c = 0; c < width; c += kLanes<T>) {
      for (int64_t period = 0; period < periods; ++period) {
        *slot++ = {
            window_.data() + (positions_ > 0 ? c * positions_ + period * footprint_.shift() * kLanes<T> : 0),
            rows + period * period_stride + c * functions(), std::min(kLanes<T>, width - c)};
      }
    }
    std::fill(slots_.begin() + used, slots_.end(), slots_[used - 1]);
  }

  const Pass& pass_;
  const Footprint& footprint_;
  int64_t periods_;
  int64_t max_vectors_;
  // Then each phase is listed just before its use, and stays in L1. Coprime longitudes have hundreds of
  // phases.
  bool uses_taps_once_;

  int64_t ring_ = -1;
  const ReducedRing* reduced_ = nullptr;
  std::vector<Stretch> stretches_;
  int64_t positions_ = 0;

  Scratch<T> window_;  // [vector of channels][position][lane]

  bool sparse_ = false;
  std::vector<int64_t> list_begin_;  // [phase], or if sparse [phase][k]
  Scratch<ListedTap> taps_;
  Scratch<T> values_;  // [phase][tap][k]
  std::vector<Slot<T>> slots_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
