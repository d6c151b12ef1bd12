// A Fourier transform of real sequences of any length, with one sequence in each vector lane.
#if defined(DISCOSPHERE_SIMD_FFT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_FFT_INL_H
#undef DISCOSPHERE_SIMD_FFT_INL_H
#else
#define DISCOSPHERE_SIMD_FFT_INL_H
#endif

#include <discosphere/simd/simd-inl.h>

#include <complex>
#include <numbers>
#include <vector>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// In memory, a complex vector is its real part followed by its imaginary part.
template <class T>
struct Complex {
  Vector<T> re;
  Vector<T> im;

  // GCC gives a defaulted constructor no target, which NEON's vectors need.
  // NOLINTNEXTLINE(modernize-use-equals-default)
  HWY_INLINE Complex() {}
  HWY_INLINE Complex(Vector<T> re, Vector<T> im) : re(re), im(im) {}

  static HWY_INLINE Complex zero() { return {hn::Zero(kTag<T>), hn::Zero(kTag<T>)}; }
  static HWY_INLINE Complex at(const T* data, int64_t i) {
    return {load(data + 2 * i * kLanes<T>), load(data + (2 * i + 1) * kLanes<T>)};
  }
  HWY_INLINE void put(T* data, int64_t i) const {
    store(re, data + 2 * i * kLanes<T>);
    store(im, data + (2 * i + 1) * kLanes<T>);
  }

  HWY_INLINE Complex operator+(Complex other) const { return {hn::Add(re, other.re), hn::Add(im, other.im)}; }
  HWY_INLINE Complex operator-(Complex other) const { return {hn::Sub(re, other.re), hn::Sub(im, other.im)}; }
  HWY_INLINE Complex operator*(std::complex<T> factor) const {
    const Vector<T> a = broadcast(factor.real());
    const Vector<T> b = broadcast(factor.imag());
    return {hn::NegMulAdd(im, b, hn::Mul(re, a)), hn::MulAdd(re, b, hn::Mul(im, a))};
  }
  HWY_INLINE Complex plus_scaled(T factor, Complex other) const {
    return {hn::MulAdd(broadcast(factor), other.re, re), hn::MulAdd(broadcast(factor), other.im, im)};
  }
  HWY_INLINE Complex plus_i(Complex other) const { return {hn::Sub(re, other.im), hn::Add(im, other.re)}; }
  HWY_INLINE Complex minus_i(Complex other) const { return {hn::Add(re, other.im), hn::Sub(im, other.re)}; }
  HWY_INLINE Complex conjugate() const { return {re, hn::Neg(im)}; }
};

// An even length n is transformed as n/2 complex numbers z = x[2j] + i·x[2j+1], from whose spectrum Z
//
//   X[f] = α_f · Z[f] + (1 − α_f) · conj Z[n/2 − f],    α_f = (1 − i·exp(−2πi f/n)) / 2.
//
// Both directions work between two buffers of buffer_size(), and return the one that holds the result.
template <class T>
class RealFft {
 public:
  explicit RealFft(int64_t length) : even_(length % 2 == 0), count_(even_ ? length / 2 : length) {
    const auto turn = [](int64_t k, int64_t n) {
      return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
    };
    for (int64_t k = 0; k < count_; ++k) roots_.emplace_back(turn(k, count_));
    for (int64_t f = 0; even_ && f <= count_; ++f)
      alphas_.emplace_back((1.0 - std::complex(0.0, 1.0) * turn(f, length)) / 2.0);
    int64_t rest = count_;
    for (; rest % 4 == 0; rest /= 4) radices_.push_back(4);
    for (int64_t radix = 2; rest > 1; ++radix) {
      for (; rest % radix == 0; rest /= radix) radices_.push_back(radix);
    }
  }

  int64_t buffer_size() const { return 2 * (count_ + 1) * kLanes<T>; }
  // The distance between the samples in a buffer.
  int64_t sample_stride() const { return (even_ ? 1 : 2) * kLanes<T>; }

  // From samples in `data` to X[f] = Σ x[p] exp(−2πi f p/n) for f ≤ n/2.
  T* analyze(T* data, T* spare) const {
    for (int64_t j = 0; !even_ && j < count_; ++j) store(hn::Zero(kTag<T>), data + (2 * j + 1) * kLanes<T>);
    transform<false>(data, spare);
    if (!even_) return data;
    Complex<T>::at(data, 0).put(data, count_);
    for (int64_t f = 0; f <= count_; ++f) {
      const Complex<T> image = Complex<T>::at(data, count_ - f).conjugate();
      (image + (Complex<T>::at(data, f) - image) * alphas_[f]).put(spare, f);
    }
    return spare;
  }

  // The transpose of that: x[p] = Re Σ_{f ≤ n/2} A[f] exp(2πi f p/n).
  T* synthesize(T* data, T* spare) const {
    if (even_) {
      // 1 − α_{n/2−j} is the conjugate of 1 − α_j.
      const auto tangled = [&](int64_t j) HWY_ATTR {
        const Complex<T> image = Complex<T>::at(data, count_ - j).conjugate();
        return image + (Complex<T>::at(data, j) - image) * std::conj(alphas_[j]);
      };
      (tangled(0) + tangled(count_)).put(spare, 0);
      for (int64_t j = 1; j < count_; ++j) tangled(j).put(spare, j);
      std::swap(data, spare);
    }
    for (int64_t f = count_ / 2 + 1; !even_ && f < count_; ++f) Complex<T>::zero().put(data, f);
    transform<true>(data, spare);
    return data;
  }

 private:
  template <bool Inverse>
  std::complex<T> root(int64_t k) const {
    return Inverse ? std::conj(roots_[k]) : roots_[k];
  }

  // Stockham's algorithm: each stage reads one buffer and writes the other, and no reordering is left over.
  template <bool Inverse>
  void transform(T*& data, T*& spare) const {
    int64_t stride = 1;
    for (const int64_t radix : radices_) {
      if (radix > 5) {
        prime_stage<Inverse>(radix, stride, data, spare);
      } else {
        with_constant<4>(radix - 1, [&](auto less_one) HWY_ATTR {
          this->stage<less_one() + 1, Inverse>(stride, data, spare);
        });
      }
      stride *= radix;
      std::swap(data, spare);
    }
  }

  // `unity` holds the powers of the radix's root of unity.
  template <int Radix, bool Inverse>
  static HWY_INLINE void butterfly(Complex<T> (&x)[Radix], const std::complex<T> (&unity)[Radix]) {
    if constexpr (Radix == 2) {
      const Complex<T> difference = x[0] - x[1];
      x[0] = x[0] + x[1];
      x[1] = difference;
    } else if constexpr (Radix == 4) {
      const Complex<T> even[2] = {x[0] + x[2], x[0] - x[2]};
      const Complex<T> odd[2] = {x[1] + x[3], x[1] - x[3]};
      x[0] = even[0] + odd[0];
      x[2] = even[0] - odd[0];
      x[Inverse ? 3 : 1] = even[1].minus_i(odd[1]);
      x[Inverse ? 1 : 3] = even[1].plus_i(odd[1]);
    } else {
      constexpr int kHalf = Radix / 2;
      Complex<T> sums[kHalf];
      Complex<T> differences[kHalf];
      const Complex<T> first = x[0];
      DISCOSPHERE_UNROLL
      for (int j = 0; j < kHalf; ++j) {
        sums[j] = x[j + 1] + x[Radix - 1 - j];
        differences[j] = x[j + 1] - x[Radix - 1 - j];
        x[0] = x[0] + sums[j];
      }
      DISCOSPHERE_UNROLL
      for (int k = 1; k <= kHalf; ++k) {
        Complex<T> cosines = first;
        Complex<T> sines = Complex<T>::zero();
        DISCOSPHERE_UNROLL
        for (int j = 0; j < kHalf; ++j) {
          cosines = cosines.plus_scaled(unity[(j + 1) * k % Radix].real(), sums[j]);
          sines = sines.plus_scaled(unity[(j + 1) * k % Radix].imag(), differences[j]);
        }
        x[k] = cosines.plus_i(sines);
        x[Radix - k] = cosines.minus_i(sines);
      }
    }
  }

  template <int Radix, bool Inverse>
  HWY_NOINLINE void stage(int64_t stride, const T* from, T* to) const {
    const int64_t part = count_ / Radix;
    std::complex<T> unity[Radix];
    for (int k = 0; k < Radix; ++k) unity[k] = root<Inverse>(k * part);
    for (int64_t start = 0; start < part; start += stride) {
      std::complex<T> twiddles[Radix];
      DISCOSPHERE_UNROLL
      for (int k = 1; k < Radix; ++k) twiddles[k] = root<Inverse>(k * start);
      for (int64_t q = 0; q < stride; ++q) {
        Complex<T> x[Radix];
        DISCOSPHERE_UNROLL
        for (int j = 0; j < Radix; ++j) x[j] = Complex<T>::at(from, start + q + j * part);
        butterfly<Radix, Inverse>(x, unity);
        x[0].put(to, Radix * start + q);
        DISCOSPHERE_UNROLL
        for (int k = 1; k < Radix; ++k) (x[k] * twiddles[k]).put(to, Radix * start + q + k * stride);
      }
    }
  }

  // Any other prime, by the definition.
  template <bool Inverse>
  void prime_stage(int64_t radix, int64_t stride, const T* from, T* to) const {
    const int64_t part = count_ / radix;
    for (int64_t i = 0; i < part; ++i) {
      const int64_t start = i / stride * stride;
      for (int64_t k = 0; k < radix; ++k) {
        Complex<T> sum = Complex<T>::zero();
        for (int64_t j = 0, power = 0; j < radix; ++j, power += power + k >= radix ? k - radix : k) {
          sum = sum + Complex<T>::at(from, i + j * part) * root<Inverse>(power * part);
        }
        (sum * root<Inverse>(k * start)).put(to, (radix - 1) * start + i + k * stride);
      }
    }
  }

  bool even_;
  int64_t count_;  // of complex numbers
  std::vector<std::complex<T>> roots_;
  std::vector<std::complex<T>> alphas_;
  std::vector<int64_t> radices_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
