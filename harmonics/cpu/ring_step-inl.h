// The step between one ring of a field and its row in each order's matrix: an FFT with channels in the lanes.
#if defined(DISCOSPHERE_HARMONICS_RING_STEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_HARMONICS_RING_STEP_INL_H
#undef DISCOSPHERE_HARMONICS_RING_STEP_INL_H
#else
#define DISCOSPHERE_HARMONICS_RING_STEP_INL_H
#endif

#include <discosphere/harmonics/cpu/order_matrices-inl.h>
#include <discosphere/simd/fft-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

template <class T>
class RingStep {
 public:
  // `orders` counts those that do not vanish on this ring.
  RingStep(const HarmonicPlan& plan, const OrderMatrices<T>& matrices, int64_t ring, int64_t orders)
      : plan_(plan),
        matrices_(matrices),
        index_(ring),
        ring_(plan.layout().rings[ring]),
        factors_(plan.mode_factors(ring_, orders)),
        fft_(fft_of(plan, ring_.count)),
        vectors_(matrices.width / kLanes<T>),
        buffers_(vectors_ * fft_.buffer_size()) {}

  void from_field(const ConstField& field, int64_t component) const {
    for_each_run(field, component, [&](const std::byte* first, int64_t count, Block<T> block) HWY_ATTR {
      read_points<T>(field, first, count, matrices_.channels.size(), block);
    });
    for (int64_t v = 0; v < vectors_; ++v) fft_.analyze(buffer(v));
    for_each_mode(component, [&](T* row, const T* mode, std::complex<T> factor, bool conjugate) HWY_ATTR {
      const Complex<T> value = Complex<T>::at(mode, 0);
      const Complex<T> scaled = (conjugate ? value.conjugate() : value) * factor;
      store(scaled.re, row);
      store(scaled.im, row + matrices_.width);
    });
  }

  void to_field(const Field& field, int64_t component) const {
    std::fill_n(buffers_.data(), vectors_ * fft_.buffer_size(), T{0});
    for_each_mode(component, [&](const T* row, T* mode, std::complex<T> factor, bool conjugate) HWY_ATTR {
      const Complex<T> scaled = Complex<T>(load(row), load(row + matrices_.width)) * std::conj(factor);
      (Complex<T>::at(mode, 0) + (conjugate ? scaled.conjugate() : scaled)).put(mode, 0);
    });
    for (int64_t v = 0; v < vectors_; ++v) fft_.synthesize(buffer(v));
    for_each_run(field, component, [&](std::byte* first, int64_t count, Block<T> block) HWY_ATTR {
      write_points<T>(field, first, count, matrices_.channels.size(),
                      {block.data, block.row_stride, block.vector_stride}, nullptr);
    });
  }

 private:
  static const RealFft<T>& fft_of(const HarmonicPlan& plan, int64_t length) {
    return std::any_cast<const RealFft<T>&>(plan.ffts.get({typeid(RealFft<T>), length}, [&]() HWY_ATTR {
      plan.count_bytes(8 * length * sizeof(T));  // about: roots, places, and perhaps a chirp
      return std::any(RealFft<T>(length));
    }));
  }

  T* buffer(int64_t vector) const { return buffers_.data() + vector * fft_.buffer_size(); }

  // Calls visit(first, count, their place in the buffers) for runs of points that are consecutive in memory.
  template <class AnyField, class Visit>
  void for_each_run(const AnyField& field, int64_t component, const Visit& visit) const {
    const RingLayout& layout = plan_.layout();
    const int64_t run = layout.order.empty() ? ring_.count : 1;
    const int64_t before = component * plan_.spec.grid.npoints();
    for (int64_t sample = 0; sample < matrices_.samples.size(); ++sample) {
      T* const samples = buffer(sample * matrices_.sample_width / kLanes<T>);
      for (int64_t n = 0; n < ring_.count; n += run) {
        visit(field.at(matrices_.samples.begin + sample, 0, before + layout.point(ring_, n),
                       matrices_.channels.begin),
              run, Block<T>{samples + n * fft_.sample_stride(), fft_.sample_stride(), fft_.buffer_size()});
      }
    }
  }

  // Calls visit(a vector's real parts in an order's row, its mode in a buffer, factor, conjugate). The FFT
  // keeps only the modes up to half the length; the others are their conjugates.
  template <class Visit>
  HWY_INLINE void for_each_mode(int64_t component, const Visit& visit) const {
    const int64_t buffer_size = fft_.buffer_size();
    for (int64_t order = 0, mode = 0; order < std::ssize(factors_); ++order) {
      matrices_.prefetch_ahead(order, index_, component);
      const bool conjugate = 2 * mode > ring_.count;
      T* const first = buffers_.data() + fft_.offset_of(conjugate ? ring_.count - mode : mode);
      T* const row = matrices_.row(order, index_, component);
      const std::complex<T> factor(factors_[order]);
      for (int64_t v = 0; v < vectors_; ++v)
        visit(row + v * kLanes<T>, first + v * buffer_size, factor, conjugate);
      if (++mode == ring_.count) mode = 0;
    }
  }

  const HarmonicPlan& plan_;
  const OrderMatrices<T>& matrices_;
  int64_t index_;
  const RingLayout::Ring& ring_;
  std::vector<std::complex<double>> factors_;
  const RealFft<T>& fft_;
  int64_t vectors_;
  Scratch<T> buffers_;  // one FFT's for each vector of channels
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
