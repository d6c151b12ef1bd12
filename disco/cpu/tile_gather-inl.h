// Applies a stencil to a tile of consecutive target points, with channels in the vector lanes.
#if defined(DISCOSPHERE_DISCO_TILE_GATHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_TILE_GATHER_INL_H
#undef DISCOSPHERE_DISCO_TILE_GATHER_INL_H
#else
#define DISCOSPHERE_DISCO_TILE_GATHER_INL_H
#endif

#include <discosphere/disco/pass.h>
#include <discosphere/disco/ring_rank.h>
#include <discosphere/simd/simd-inl.h>
#include <discosphere/support/scratch.h>

#include <vector>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// The inner loop holds functions × slots sums, one source vector per slot and one tap value.
inline constexpr int kSlots = 3;
inline constexpr int kFunctionsAtOnce = kRegisters == 32 ? 9 : 4;

// One vector of channels at one target point.
template <class T>
struct Slot {
  const T* window;
  T* out;
  int64_t width;  // the channels in the vector, and the distance in `out` from one function to the next
};

template <int Functions, class T>
HWY_NOINLINE void sum_taps(const Slot<T>* slots, int64_t slot_count, const int64_t* offsets, int64_t taps,
                           const T* values, int64_t basis_size, int64_t first_function) {
  for (const Slot<T>* slot = slots; slot < slots + slot_count; slot += kSlots) {
    Vector<T> sum[kSlots][Functions];
    const T* window[kSlots];
    DISCOSPHERE_UNROLL
    for (int s = 0; s < kSlots; ++s) {
      window[s] = slot[s].window;
      DISCOSPHERE_UNROLL
      for (int k = 0; k < Functions; ++k) sum[s][k] = hn::Zero(kTag<T>);
    }
    const T* value = values + first_function;
    for (int64_t tap = 0; tap < taps; ++tap, value += basis_size) {
      Vector<T> source[kSlots];
      DISCOSPHERE_UNROLL
      for (int s = 0; s < kSlots; ++s) source[s] = load(window[s] + offsets[tap]);
      DISCOSPHERE_UNROLL
      for (int k = 0; k < Functions; ++k) {
        const Vector<T> factor = broadcast(value[k]);
        DISCOSPHERE_UNROLL
        for (int s = 0; s < kSlots; ++s) sum[s][k] = hn::MulAdd(factor, source[s], sum[s][k]);
      }
    }
    // A partial vector spills into the next function's place, which is stored after it.
    DISCOSPHERE_UNROLL
    for (int s = 0; s < kSlots; ++s) {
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
        max_vectors_(ceil_div(max_width, kLanes<T>)) {}

  // Where a row of the result holds channel c of `width` under function k. Rows have no gaps, and need
  // one spare vector at the end.
  static int64_t column(int64_t c, int64_t k, int64_t width, int64_t basis_size) {
    const int64_t start = c / kLanes<T> * kLanes<T>;
    return start * basis_size + k * std::min(kLanes<T>, width - start) + c - start;
  }

  void select_ring(int64_t ring, const ReducedRing& functions) {
    ring_ = ring;
    functions_ = functions.rank;
    lay_out_window();
    list_taps(functions);
  }

  bool has_taps(int64_t phase) const { return phase_begin_[phase + 1] > phase_begin_[phase]; }

  void gather(int64_t sample, Range points, Range channels, T* rows, int64_t row_stride) {
    const int64_t phases = footprint_.phases();
    const int64_t periods = points.size() / phases;
    fill_window(sample, points.begin / phases, periods, channels);

    const int64_t size = functions_;
    const int64_t functions = ceil_div(size, ceil_div(size, kFunctionsAtOnce));
    for (int64_t phase = 0; phase < phases; ++phase) {
      list_slots(periods, channels.size(), rows + phase * row_stride, phases * row_stride);
      const int64_t first = phase_begin_[phase];
      for (int64_t k = 0; k < size; k += functions) {
        with_constant<kFunctionsAtOnce>(std::min(functions, size - k), [&](auto count) HWY_ATTR {
          sum_taps<count(), T>(slots_.data(), std::ssize(slots_), offsets_.data() + first,
                               phase_begin_[phase + 1] - first, values_.data() + first * size, size, k);
        });
      }
    }
  }

 private:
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
    if (positions_ > capacity_) {
      capacity_ = positions_;
      window_ = Scratch<T>(capacity_ * max_vectors_ * kLanes<T>);
    }
  }

  void list_taps(const ReducedRing& functions) {
    const int64_t size = functions_;
    offsets_.resize(footprint_.ring_taps(ring_));
    values_.resize(offsets_.size() * size);
    phase_begin_.assign(1, 0);
    int64_t next = 0;
    for (int64_t phase = 0; phase < footprint_.phases(); ++phase) {
      const Stretch* stretch = stretches_.data();
      int64_t earlier_taps = 0;
      for (const Arc& arc : footprint_.arcs(ring_)) {
        const Run run = footprint_.run(arc, phase);
        for (int64_t n = 0; n < run.length; ++n, ++next) {
          offsets_[next] = (stretch->position + run.first - stretch->first + n) * kLanes<T>;
          const int64_t tap = run.tap + n * footprint_.run_tap_step();
          const double* value =
              functions.reduced()
                  ? &functions.values[(earlier_taps + (tap - arc.tap) * footprint_.tap_step()) * size]
                  : &pass_.stencil->values[tap * size];
          for (int64_t k = 0; k < size; ++k) values_[next * size + k] = static_cast<T>(value[k]);
        }
        ++stretch;
        earlier_taps += arc.length;
      }
      phase_begin_.push_back(next);
    }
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
    slots_.resize(round_up(used, kSlots));
    Slot<T>* slot = slots_.data();
    for (int64_t c = 0; c < width; c += kLanes<T>) {
      for (int64_t period = 0; period < periods; ++period) {
        *slot++ = {
            window_.data() + (positions_ > 0 ? c * positions_ + period * footprint_.shift() * kLanes<T> : 0),
            rows + period * period_stride + c * functions_, std::min(kLanes<T>, width - c)};
      }
    }
    std::fill(slots_.begin() + used, slots_.end(), slots_[used - 1]);
  }

  const Pass& pass_;
  const Footprint& footprint_;
  int64_t periods_;
  int64_t max_vectors_;

  int64_t ring_ = -1;
  int64_t functions_ = 0;
  std::vector<Stretch> stretches_;
  int64_t positions_ = 0;
  int64_t capacity_ = 0;
  Scratch<T> window_;  // [vector of channels][position][lane]

  std::vector<int64_t> phase_begin_;
  std::vector<int64_t> offsets_;  // [tap], into the window
  std::vector<T> values_;         // [tap][k]
  std::vector<Slot<T>> slots_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
