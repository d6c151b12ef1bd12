// Takes rings between a field and spectra that have the modes in the vector lanes.
//
// Channels are mixed on one of a stencil's two grids, the mixed grid, with h longitudes; the other is the
// filtered grid, with n. On their common circle of L steps, a filter ψ has the spectrum H(f) = Σ ψ(m) exp(2πi
// f m/L), and
//
//   mixed[q] = Re Σ_{m ≤ h/2} exp(2πi m q/h) · (c_m / L) · Σ_{r < L/h} H(m + r·h) · X[(m + r·h) mod n],
//
// where X is the filtered ring's spectrum, and c_m is 1 for m = 0 and m = h/2, else 2. So a ring is kept as
// L/h "aliases" of h/2 + 1 modes each, and any stride becomes a plain sum of products, mode by mode.
#if defined(DISCOSPHERE_DISCO_RING_TRANSFORM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_RING_TRANSFORM_INL_H
#undef DISCOSPHERE_DISCO_RING_TRANSFORM_INL_H
#else
#define DISCOSPHERE_DISCO_RING_TRANSFORM_INL_H
#endif

#include <discosphere/disco/cpu/kernel_shapes.h>
#include <discosphere/simd/fft-inl.h>
#include <discosphere/simd/gemm-inl.h>
#include <discosphere/support/bad_values.h>
#include <discosphere/support/scratch.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// A block of modes of one channel is one row of a matrix product's panel: real parts, then imaginary parts.
inline constexpr int kModeVectors = mode_block_vectors(kRegisters);
static_assert(2 * kModeVectors == kPanelVectors);
template <class T>
inline constexpr int64_t kBlockModes = kModeVectors * kLanes<T>;
template <class T>
inline constexpr int64_t kModeRow = 2 * kBlockModes<T>;

template <class T>
int64_t mode_blocks(int64_t mixed_nlon) {
  return ceil_div(mixed_nlon / 2 + 1, kBlockModes<T>);
}

// One ring's spectrum: the row of (block, alias, channel) starts at
// data + block · block_stride + alias · alias_stride + channel · kModeRow.
template <class T>
struct RingSpectrum {
  T* data;
  int64_t block_stride;
  int64_t alias_stride;
};

template <class T>
class RingTransform {
 public:
  RingTransform(int64_t nlon, int64_t mixed_nlon, int64_t aliases)
      : fft_(nlon),
        nlon_(nlon),
        aliases_(aliases),
        modes_(mixed_nlon / 2 + 1),
        vectors_(mode_blocks<T>(mixed_nlon) * kModeVectors) {
    for (int64_t alias = 0; alias < aliases; ++alias) {
      for (int64_t mode = 0; mode < modes_; ++mode) {
        const int64_t f = (mode + alias * mixed_nlon) % nlon;
        places_.push_back(2 * f <= nlon ? Place{fft_.offset_of(f), 1} : Place{fft_.offset_of(nlon - f), -1});
      }
    }
  }

  int64_t nlon() const { return nlon_; }
  int64_t aliases() const { return aliases_; }
  int64_t work_size() const { return fft_.buffer_size(); }

  // Both handle `width` channels, at most one vector's worth, which start at `ring` and at `spectrum.data`.
  // This one returns false if they hold a bad value.
  bool analyze(const ConstField& field, const std::byte* ring, int64_t width, RingSpectrum<T> spectrum,
               T* work) const {
    read_points<T>(field, ring, nlon_, width, {work, fft_.sample_stride()});
    const bool all_good = are_good(work);
    fft_.analyze(work);
    for_each_vector(spectrum, [&](T* lanes, const Place* places, int64_t count, int64_t part) HWY_ATTR {
      Vector<T> rows[kLanes<T>];
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n) {
        rows[n] = n < count ? places[n].signed_part(load(work + places[n].offset + part * kLanes<T>), part)
                            : hn::Zero(kTag<T>);
      }
      transpose<T>(rows);
      DISCOSPHERE_UNROLL
      for (int c = 0; c < kLanes<T>; ++c) {
        if (c < width) store(rows[c], lanes + c * kModeRow<T>);
      }
    });
    return all_good;
  }

  // The transpose of analyze, plus `bias` unless it is null.
  void synthesize(RingSpectrum<T> spectrum, int64_t width, const T* bias, const Field& field, std::byte* ring,
                  T* work) const {
    std::fill_n(work, work_size(), T{0});
    for_each_vector(spectrum, [&](const T* lanes, const Place* places, int64_t count, int64_t part) HWY_ATTR {
      Vector<T> rows[kLanes<T>];
      DISCOSPHERE_UNROLL
      for (int c = 0; c < kLanes<T>; ++c)
        rows[c] = c < width ? load(lanes + c * kModeRow<T>) : hn::Zero(kTag<T>);
      transpose<T>(rows);
      DISCOSPHERE_UNROLL
      for (int n = 0; n < kLanes<T>; ++n) {
        if (n >= count) break;
        T* sum = work + places[n].offset + part * kLanes<T>;
        store(hn::Add(load(sum), places[n].signed_part(rows[n], part)), sum);
      }
    });
    fft_.synthesize(work);
    write_points<T>(field, ring, nlon_, width, {work, fft_.sample_stride()}, bias);
  }

 private:
  // Where a mode lies in the half spectrum. Beyond the half, it is the conjugate of its mirror image.
  struct Place {
    int64_t offset;
    T imaginary_sign;

    HWY_INLINE Vector<T> signed_part(Vector<T> value, int64_t part) const {
      return part == 0 ? value : hn::Mul(value, broadcast(imaginary_sign));
    }
  };

  bool are_good(const T* samples) const {
    const Vector<T> limit = broadcast(static_cast<T>(kLargestGoodValue));
    const int64_t step = fft_.sample_stride();
    auto good = hn::FirstN(kTag<T>, kLanes<T>);
    for (int64_t at = 0; at < nlon_ * step; at += step)
      good = hn::And(good, hn::Le(hn::Abs(load(samples + at)), limit));
    return hn::AllTrue(kTag<T>, good);
  }

  // Calls visit(channel 0's vector, its lanes' places, how many are real modes, 0 for real or 1 for
  // imaginary).
  template <class Visit>
  HWY_INLINE void for_each_vector(RingSpectrum<T> spectrum, const Visit& visit) const {
    for (int64_t alias = 0; alias < aliases_; ++alias) {
      for (int64_t vector = 0; vector < vectors_; ++vector) {
        T* row =
            spectrum.data + vector / kModeVectors * spectrum.block_stride + alias * spectrum.alias_stride;
        const int64_t first = std::min(vector * kLanes<T>, modes_);
        for (int64_t part = 0; part < 2; ++part) {
          visit(row + part * kBlockModes<T> + vector % kModeVectors * kLanes<T>,
                places_.data() + alias * modes_ + first, modes_ - first, part);
        }
      }
    }
  }

  RealFft<T> fft_;
  int64_t nlon_;
  int64_t aliases_;
  int64_t modes_;
  int64_t vectors_;
  std::vector<Place> places_;  // [alias][mode]
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
