// Fourier transforms of complex sequences, in place, with one sequence in each vector lane. `forward` gives
// Z[f] = Σ z[p] exp(−2πi f p/n), and `adjoint` is its conjugate transpose.
#if defined(DISCOSPHERE_SIMD_COMPLEX_FFT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_COMPLEX_FFT_INL_H
#undef DISCOSPHERE_SIMD_COMPLEX_FFT_INL_H
#else
#define DISCOSPHERE_SIMD_COMPLEX_FFT_INL_H
#endif

#include <discosphere/simd/fft_lengths.h>
#include <discosphere/simd/simd-inl.h>
#include <discosphere/support/scratch.h>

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

// exp(−2πi k/n)
inline std::complex<double> turn(int64_t k, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

// For lengths that have_butterflies. Each stage cuts a block into `radix` shorter ones, which leaves the
// modes in the order of their reversed digits.
template <class T>
class MixedRadixFft {
 public:
  explicit MixedRadixFft(int64_t length) : length_(length), radices_(radices_of(length)) {
    int64_t block = length;
    for (const int64_t radix : radices_) {
      std::vector<std::complex<T>>& roots = roots_.emplace_back();
      for (int64_t k = 0; k < radix; ++k) roots.emplace_back(turn(k, radix));
      for (int64_t i = radix; i < block; ++i) roots.emplace_back(turn(i / radix * (i % radix), block));
      block /= radix;
    }
  }

  int64_t length() const { return length_; }

  int64_t place_of(int64_t mode) const {
    int64_t place = 0;
    for (const int64_t radix : radices_) {
      place = place * radix + mode % radix;
      mode /= radix;
    }
    return place;
  }

  void forward(T* data) const { transform<false>(data, 0, length_, 1); }
  void adjoint(T* data) const { transform<true>(data, 0, length_, 1); }

 private:
  // A longer block is finished before the next one is begun, so that its later stages run in L1.
  static constexpr int64_t kBlockInCache = 16384 / sizeof(Complex<T>);

  // The stages from `level` on, for `blocks` consecutive blocks.
  template <bool Inverse>
  void transform(T* data, size_t level, int64_t block, int64_t blocks) const {
    if (level == radices_.size()) return;
    const int64_t radix = radices_[level];
    const auto own_stage = [&]() HWY_ATTR {
      with_constant<std::size(kRadices)>(
          std::ranges::find(kRadices, radix) - kRadices + 1, [&](auto nth) HWY_ATTR {
            this->stage<kRadices[nth() - 1], Inverse>(data, roots_[level].data(), block, blocks);
          });
    };
    if (!Inverse) own_stage();
    const int64_t pieces = block > kBlockInCache ? radix : 1;
    for (int64_t piece = 0; piece < pieces; ++piece)
      transform<Inverse>(data + piece * (block / radix) * 2 * kLanes<T>, level + 1, block / radix,
                         blocks * radix / pieces);
    if (Inverse) own_stage();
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
  HWY_NOINLINE void stage(T* data, const std::complex<T>* roots, int64_t block, int64_t blocks) const {
    const int64_t part = block / Radix;
    const auto root = [&](int64_t i) { return Inverse ? std::conj(roots[i]) : roots[i]; };
    std::complex<T> unity[Radix];
    for (int k = 0; k < Radix; ++k) unity[k] = root(k);
    const auto column = [&](int64_t first, auto is_twiddled) HWY_ATTR {
      std::complex<T> twiddles[Radix];
      DISCOSPHERE_UNROLL
      for (int k = 1; k < Radix; ++k) twiddles[k] = root(first * Radix + k);
      for (int64_t at = first; at < block * blocks; at += block) {
        Complex<T> x[Radix];
        DISCOSPHERE_UNROLL
        for (int k = 0; k < Radix; ++k) {
          x[k] = Complex<T>::at(data, at + k * part);
          if (Inverse && is_twiddled && k > 0) x[k] = x[k] * twiddles[k];
        }
        butterfly<Radix, Inverse>(x, unity);
        DISCOSPHERE_UNROLL
        for (int k = 0; k < Radix; ++k)
          (!Inverse && is_twiddled && k > 0 ? x[k] * twiddles[k] : x[k]).put(data, at + k * part);
      }
    };
    column(0, std::false_type());
    for (int64_t first = 1; first < part; ++first) column(first, std::true_type());
  }

  int64_t length_;
  std::vector<int64_t> radices_;
  // For each stage, its radix's roots of unity, and then the twiddles of each column but the first.
  std::vector<std::vector<std::complex<T>>> roots_;
};

// For any length n, of which only the first `modes` are wanted. Where n has a large prime factor it is
// Bluestein's: with the chirp c[k] = exp(−πi k²/n), Z[f] = c[f] · Σ z[p] c[p] · conj c[f − p]. That sum is a
// convolution, and takes two transforms of any length that leaves room for all differences f − p.
template <class T>
class ComplexFft {
 public:
  ComplexFft(int64_t length, int64_t modes)
      : length_(length), modes_(modes), inner_(inner_fft_length(length, modes)) {
    if (have_butterflies(length)) return;
    const int64_t padded = inner_.length();
    const Scratch<double> kernel(2 * padded * kLanes<double>);
    std::fill_n(kernel.data(), 2 * padded * kLanes<double>, 0.0);
    for (int64_t k = 0; k < length; ++k) {
      const std::complex<double> chirp = turn(k * k % (2 * length), 2 * length);
      chirp_.emplace_back(chirp);
      const Complex<double> conjugate{broadcast(chirp.real()), broadcast(-chirp.imag())};
      if (k < modes) conjugate.put(kernel.data(), k);
      if (k > 0) conjugate.put(kernel.data(), padded - k);
    }
    MixedRadixFft<double>(padded).forward(kernel.data());
    for (int64_t i = 0; i < padded; ++i) {
      const std::complex value(kernel[2 * i * kLanes<double>], kernel[(2 * i + 1) * kLanes<double>]);
      kernel_.emplace_back(value / static_cast<double>(padded));
    }
  }

  // In complex vectors, as are the places.
  int64_t buffer_length() const { return inner_.length(); }
  int64_t place_of(int64_t mode) const { return chirp_.empty() ? inner_.place_of(mode) : mode; }

  void forward(T* data) const {
    chirp_.empty() ? inner_.forward(data) : convolve<false>(data, length_, modes_);
  }
  // The places of the other modes must hold zeros.
  void adjoint(T* data) const {
    chirp_.empty() ? inner_.adjoint(data) : convolve<true>(data, modes_, length_);
  }

 private:
  template <bool Conjugate>
  void convolve(T* data, int64_t inputs, int64_t outputs) const {
    const auto multiply = [&](const std::vector<std::complex<T>>& factors, int64_t count) HWY_ATTR {
      for (int64_t i = 0; i < count; ++i)
        (Complex<T>::at(data, i) * (Conjugate ? std::conj(factors[i]) : factors[i])).put(data, i);
    };
    multiply(chirp_, inputs);
    std::fill(data + 2 * inputs * kLanes<T>, data + 2 * inner_.length() * kLanes<T>, T{0});
    inner_.forward(data);
    multiply(kernel_, inner_.length());
    inner_.adjoint(data);
    multiply(chirp_, outputs);
  }

  int64_t length_;
  int64_t modes_;
  MixedRadixFft<T> inner_;
  std::vector<std::complex<T>> chirp_;
  std::vector<std::complex<T>> kernel_;  // the conjugate chirp's spectrum, in the order of inner_
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
