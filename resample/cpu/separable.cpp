#include <discosphere/resample/cpu/kernels.h>
#include <discosphere/support/scratch.h>

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/resample/cpu/separable.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/simd/simd-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

// Σ weight · read(term) over a non-empty list.
template <bool Angles, class T, class Terms, class Read>
HWY_INLINE Vector<T> weighted_sum(const Terms& terms, const Read& read) {
  const Vector<T> first = read(terms[0]);
  Vector<T> sum = Angles ? first : hn::Mul(broadcast(static_cast<T>(terms[0].weight)), first);
  for (size_t i = 1; i < terms.size(); ++i) {
    Vector<T> value = read(terms[i]);
    if constexpr (Angles) {
      constexpr T kTurn = 2 * std::numbers::pi_v<T>;
      const Vector<T> step = hn::Sub(value, first);
      const Vector<T> turns = hn::Floor(hn::MulAdd(step, broadcast(1 / kTurn), broadcast(T{0.5})));
      value = hn::NegMulAdd(turns, broadcast(kTurn), step);
    }
    sum = hn::MulAdd(broadcast(static_cast<T>(terms[i].weight)), value, sum);
  }
  return sum;
}

// Makes one target ring at a time. Source rings are first blended as flat arrays, which fills the vectors
// for any number of channels; the blend is then mapped along longitude while it is in cache.
template <class T, class Codec, bool Angles>
class RingMapper {
 public:
  using Stored = typename Codec::Stored;

  RingMapper(const SeparableMap& map, ConstField source, Field target)
      : map_(map),
        source_(source),
        target_(target),
        blend_(source.nlon * source.channels + kLanes<T>),
        offsets_(source.channels + kLanes<T>) {
    std::fill_n(&blend_[source.nlon * source.channels], kLanes<T>, T{0});
  }

  void run(int64_t sample, int64_t ring) {
    std::fill_n(offsets_.data(), source_.channels + kLanes<T>, T{0});
    if (map_.ring_sums.targets() > 0 && !map_.ring_sums.terms(ring).empty()) {
      blend(sample, map_.ring_sums.terms(ring));
      sum_around();
    }
    blend(sample, map_.lat.terms(ring));
    write(reinterpret_cast<Stored*>(target_.at(sample, ring, 0)));
  }

 private:
  struct Row {
    const Stored* data;
    T weight;
  };

  void blend(int64_t sample, std::span<const AxisMap::Term> rings) {
    rows_.clear();
    const int64_t levels = map_.level.targets();
    for (const AxisMap::Term& level : map_.level.terms(sample % levels)) {
      for (const AxisMap::Term& ring : rings) {
        const std::byte* data =
            source_.at(sample / levels * map_.level.sources() + level.source, ring.source, 0);
        rows_.push_back({reinterpret_cast<const Stored*>(data), static_cast<T>(level.weight * ring.weight)});
      }
    }
    const std::span<const Row> rows = rows_;
    const int64_t size = source_.nlon * source_.channels;
    T* const to = blend_.data();
    if (rows.empty()) {
      std::fill_n(to, size, T{0});
      return;
    }
    int64_t i = 0;
    for (; i + kLanes<T> <= size; i += kLanes<T>) {
      store(weighted_sum<Angles, T>(rows, [&](const Row& row) HWY_ATTR { return Codec::read(row.data + i); }),
            to + i);
    }
    if (i == size) return;
    store(weighted_sum<Angles, T>(
              rows, [&](const Row& row) HWY_ATTR { return read_first<T, Codec>(row.data + i, size - i); }),
          to + i);
  }

  void sum_around() {
    for (int64_t c = 0; c < source_.channels; ++c) {
      double sum = 0;
      for (int64_t point = 0; point < source_.nlon; ++point) sum += blend_[point * source_.channels + c];
      offsets_[c] = static_cast<T>(sum);
    }
  }

  // A point's last vector runs on into the next points, which are written after it.
  void write(Stored* ring) const {
    const int64_t channels = target_.channels;
    const int64_t size = target_.nlon * channels;
    const T* const blend = blend_.data();
    const T* const offsets = offsets_.data();
    for (int64_t point = 0; point < target_.nlon; ++point) {
      const std::span<const AxisMap::Term> terms = map_.lon.terms(point);
      for (int64_t c = 0; c < channels; c += kLanes<T>) {
        const auto read = [&](const AxisMap::Term& term)
                              HWY_ATTR { return load(blend + term.source * channels + c); };
        Vector<T> value = load(offsets + c);
        if (!terms.empty()) value = hn::Add(value, weighted_sum<Angles, T>(terms, read));
        const int64_t at = point * channels + c;
        if (at + kLanes<T> <= size) {
          Codec::write(value, ring + at);
        } else {
          write_first<T, Codec>(value, ring + at, size - at);
        }
      }
    }
  }

  const SeparableMap& map_;
  ConstField source_;
  Field target_;
  std::vector<Row> rows_;
  Scratch<T> blend_;
  Scratch<T> offsets_;  // what the ring sums add to each channel
};

template <class T, bool Angles>
void map_rings(const SeparableMap& map, ConstField source, Field target, Range rings) {
  with_codec<T>(source.element, [&]<class Codec>(Codec) HWY_ATTR {
    RingMapper<T, Codec, Angles> mapper(map, source, target);
    for (int64_t ring = rings.begin; ring < rings.end; ++ring)
      mapper.run(ring / target.nlat, ring % target.nlat);
  });
}

}  // namespace

void run_map(const SeparableMap& map, bool angles, ConstField source, Field target,
             const Executor& executor) {
  const auto in_double = angles ? map_rings<double, true> : map_rings<double, false>;
  const auto in_float = angles ? map_rings<float, true> : map_rings<float, false>;
  const auto work = source.element == Element::Float64 ? in_double : in_float;
  for_ranges(executor, target.batch * target.nlat, [&](Range rings) { work(map, source, target, rings); });
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(run_map);

void apply_map(const SeparableMap& map, bool angles, ConstField source, Field target,
               const Executor& executor) {
  HWY_DYNAMIC_DISPATCH(run_map)(map, angles, source, target, executor);
}

}  // namespace discosphere::detail
#endif
