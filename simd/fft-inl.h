// A Fourier transform of real sequences of any length, in place, with one sequence in each vector lane.
#if defined(DISCOSPHERE_SIMD_FFT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_FFT_INL_H
#undef DISCOSPHERE_SIMD_FFT_INL_H
#else
#define DISCOSPHERE_SIMD_FFT_INL_H
#endif

#include <discosphere/simd/complex_fft-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// An even length n is transformed as n/2 complex numbers z = x[2j] + i·x[2j+1], from whose spectrum Z
//
//   X[f] = α_f · Z[f] + (1 − α_f) · conj Z[n/2 − f],    α_f = (1 − i·exp(−2πi f/n)) / 2.
template <class T>
class RealFft {
 public:
  explicit RealFft(int64_t length)
      : even_(length % 2 == 0),
        count_(even_ ? length / 2 : length),
        complex_(count_, even_ ? count_ : length / 2 + 1) {
    for (int64_t f = 0; f <= length / 2; ++f)
      places_.push_back(even_ && f == count_ ? complex_.buffer_length() : complex_.place_of(f));
    for (int64_t f = 0; even_ && 2 * f <= count_; ++f)
      alphas_.emplace_back((1.0 - std::complex(0.0, 1.0) * turn(f, length)) / 2.0);
  }

  int64_t buffer_size() const { return 2 * (complex_.buffer_length() + 1) * kLanes<T>; }
  // The distance between the samples in a buffer.
  int64_t sample_stride() const { return (even_ ? 1 : 2) * kLanes<T>; }
  // Where the complex vector of a mode f ≤ n/2 starts.
  int64_t offset_of(int64_t mode) const { return 2 * places_[mode] * kLanes<T>; }

  // From samples to X[f] = Σ x[p] exp(−2πi f p/n).
  void analyze(T* data) const {
    for (int64_t j = 0; !even_ && j < count_; ++j) store(hn::Zero(kTag<T>), data + (2 * j + 1) * kLanes<T>);
    complex_.forward(data);
    if (!even_) return;
    Complex<T>::at(data, 0).put(data, places_.back());
    untangle<false>(data);
  }

  // The transpose of that: x[p] = Re Σ_{f ≤ n/2} A[f] exp(2πi f p/n). All else in the buffer must be zero.
  void synthesize(T* data) const {
    if (even_) {
      untangle<true>(data);
      (Complex<T>::at(data, 0) + Complex<T>::at(data, places_.back())).put(data, 0);
    }
    complex_.adjoint(data);
  }

 private:
  // α_{n/2−f} is the conjugate of α_f, so two modes share one product.
  template <bool Conjugate>
  void untangle(T* data) const {
    for (int64_t f = 0; 2 * f <= count_; ++f) {
      const int64_t own_place = places_[f];
      const int64_t image_place = places_[count_ - f];
      const Complex<T> own = Complex<T>::at(data, own_place);
      const Complex<T> image = Complex<T>::at(data, image_place).conjugate();
      const Complex<T> moved = (own - image) * (Conjugate ? std::conj(alphas_[f]) : alphas_[f]);
      (image + moved).put(data, own_place);
      (own - moved).conjugate().put(data, image_place);
    }
  }

  bool even_;
  int64_t count_;  // of complex numbers
  ComplexFft<T> complex_;
  std::vector<int64_t> places_;  // [mode], in complex vectors
  std::vector<std::complex<T>> alphas_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
