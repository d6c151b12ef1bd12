// What the three steps of a transform hand to each other, for as many channels as it takes at once.
#if defined(DISCOSPHERE_HARMONICS_ORDER_MATRICES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_HARMONICS_ORDER_MATRICES_INL_H
#undef DISCOSPHERE_HARMONICS_ORDER_MATRICES_INL_H
#else
#define DISCOSPHERE_HARMONICS_ORDER_MATRICES_INL_H
#endif

#include <discosphere/harmonics/plan.h>
#include <discosphere/simd/points-inl.h>
#include <discosphere/support/cache_lines.h>
#include <discosphere/support/executor.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

template <class T>
inline constexpr Element kElementOf = std::is_same_v<T, double> ? Element::Float64 : Element::Float32;

// One matrix for each order m. On the field's side it has a row for each ring, and on the coefficients' side,
// in the same memory, one for each degree from m on. A row is [component][real, imaginary][sample][channel],
// with each sample's channels padded to whole vectors.
template <class T>
class OrderMatrices {
 public:
  OrderMatrices(const HarmonicPlan& plan, Range samples, Range channels, T* memory)
      : samples(samples),
        channels(channels),
        sample_width(round_up(channels.size(), kLanes<T>)),
        width(samples.size() * sample_width),
        columns(2 * plan.spec.components() * width),
        stride_(size_of_one(plan, width)),
        memory_(memory) {}

  // Padded, since the steps by rings and by degrees go through one row of all orders.
  static int64_t size_of_one(const HarmonicPlan& plan, int64_t width) {
    const int64_t rows = std::max(plan.spec.grid.nlat(), plan.degrees());
    return padded_to_odd_lines<T>(rows * 2 * plan.spec.components() * width);
  }

  // The imaginary parts come `width` numbers after these.
  T* row(int64_t order, int64_t index, int64_t component = 0) const {
    return memory_ + order * stride_ + index * columns + 2 * component * width;
  }

  static constexpr int64_t kOrdersAhead = 8;
  // For a loop over the orders, whose rows lie too far apart for the processor to foresee.
  void prefetch_ahead(int64_t order, int64_t index, int64_t component) const {
    const T* const ahead = row(order + kOrdersAhead, index, component);
    for (int64_t i = 0; i < 2 * width; i += kPerCacheLine<T>) __builtin_prefetch(ahead + i);
  }

  const Range samples;
  const Range channels;
  const int64_t sample_width;
  const int64_t width;
  const int64_t columns;

 private:
  int64_t stride_;
  T* memory_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
