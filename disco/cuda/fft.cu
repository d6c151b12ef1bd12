// Real FFTs along rings, from a channels-last field to channels-last spectra and back, with no transpose. A
// block transforms 16 columns side by side in shared memory, each one channel of one ring.
//
// A ring of N = 2M values is M complex ones, z(n) = x(2n) + i x(2n + 1). With Z their transform and
// ω = e^(−2πi / N),
//
//   X(k) = (Z(k) + Z*(M − k)) / 2 − i ωᵏ (Z(k) − Z*(M − k)) / 2.
//
// Pairing two channels instead would spread the rounding of a large one into a small one.
#include <discosphere/disco/cuda/fused_kernels.h>
#include <discosphere/gpu/packs.h>
#include <discosphere/support/bad_values.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kFftThreads = 256;
constexpr int kWorkers = kFftThreads / RingFft::kColumns;  // per column

struct alignas(8) Complex {
  float real;
  float imaginary;

  constexpr Complex operator+(Complex other) const {
    return {real + other.real, imaginary + other.imaginary};
  }
  constexpr Complex operator-(Complex other) const {
    return {real - other.real, imaginary - other.imaginary};
  }
  constexpr Complex operator*(float factor) const { return {real * factor, imaginary * factor}; }
  constexpr Complex operator*(Complex other) const {
    return {real * other.real - imaginary * other.imaginary, real * other.imaginary + imaginary * other.real};
  }
  constexpr Complex conjugate() const { return {real, -imaginary}; }
  constexpr Complex times_i() const { return {-imaginary, real}; }
};

// The transform of a few numbers. An odd one needs roots[j] = e^(−2πij / Radix).
template <int Radix>
DISCOSPHERE_DEVICE Values<Complex, Radix> butterfly(const Values<Complex, Radix>& x,
                                                    [[maybe_unused]] const Values<Complex, Radix>& roots) {
  if constexpr (Radix == 2) {
    return {x[0] + x[1], x[0] - x[1]};
  } else if constexpr (Radix == 4) {
    const Complex turned = (x[1] - x[3]).times_i();
    return {(x[0] + x[2]) + (x[1] + x[3]), (x[0] - x[2]) - turned, (x[0] + x[2]) - (x[1] + x[3]),
            (x[0] - x[2]) + turned};
  } else {
    // The roots sum to zero, so a mode may take x(0) from every term. A constant then leaves exactly nothing.
    Values<Complex, Radix> y{x[0]};
    DISCOSPHERE_UNROLL
    for (int p = 1; 2 * p < Radix; ++p) {
      y[0] = y[0] + (x[p] + x[Radix - p]);
      Complex even{};
      Complex odd{};
      DISCOSPHERE_UNROLL
      for (int q = 1; 2 * q < Radix; ++q) {
        even = even + ((x[q] - x[0]) + (x[Radix - q] - x[0])) * roots[p * q % Radix].real;
        odd = odd + (x[q] - x[Radix - q]) * roots[p * q % Radix].imaginary;
      }
      y[p] = even + odd.times_i();
      y[Radix - p] = even - odd.times_i();
    }
    return y;
  }
}

struct FftLayout {
  RingFft fft;
  Transposition rings;
  PaddedChannels channels;  // of the spectra

  int64_t blocks() const { return ceil_div(rings.slots * channels.size(), RingFft::kColumns); }
};

// A thread's column. Shared memory is [position][column], so half a warp always takes every bank once.
class FftColumn {
 public:
  DISCOSPHERE_DEVICE explicit FftColumn(const FftLayout& layout)
      : layout_(layout),
        numbers_(static_cast<Complex*>(shared_memory()) + thread_index() % RingFft::kColumns),
        slot_(block_index() * RingFft::kColumns + thread_index() % RingFft::kColumns),
        channel_(peel(slot_, layout.channels.size())),
        half_(static_cast<int>(layout.rings.length / 2)),
        ring_(slot_ < layout.rings.slots ? layout.rings.rings[slot_] : -1) {}

  DISCOSPHERE_DEVICE int half() const { return half_; }
  DISCOSPHERE_DEVICE int64_t ring() const { return ring_; }
  DISCOSPHERE_DEVICE int64_t channel() const { return channel_; }
  DISCOSPHERE_DEVICE float factor() const {
    return layout_.rings.factor != nullptr ? *layout_.rings.factor : 1;
  }
  DISCOSPHERE_DEVICE Complex root(int j) const {
    return load_one(reinterpret_cast<const Complex*>(layout_.fft.roots) + j);
  }

  DISCOSPHERE_DEVICE int64_t point(int position) const { return ring_ * layout_.rings.length + position; }
  DISCOSPHERE_DEVICE int64_t field_offset(int position) const {
    return point(position) * layout_.channels.size() + channel_;
  }
  // `part` is 0 for the real part, and 1 for the imaginary one.
  DISCOSPHERE_DEVICE int64_t spectrum_offset(int mode, int part) const {
    return (2 * (slot_ * (half_ + 1) + mode) + part) * layout_.channels.padded_size() +
           layout_.channels.position(channel_);
  }

  DISCOSPHERE_DEVICE void set(int position, Complex value) const { store_one(at(position), value); }
  // After transform().
  DISCOSPHERE_DEVICE Complex result(int index) const { return load_one(at(layout_.fft.positions[index])); }

  // The column's workers share the indices below `count`.
  template <class Visit>
  DISCOSPHERE_DEVICE void for_each(int count, const Visit& visit) const {
    if (ring_ < 0) return;
    DISCOSPHERE_UNROLL_TWICE
    for (int i = thread_index() / RingFft::kColumns; i < count; i += kWorkers) visit(i);
  }

  // In place, by decimation in frequency. Every thread of the block calls this.
  DISCOSPHERE_DEVICE void transform() const {
    for (int span = half_;; span /= RingFft::first_radix(span)) {
      barrier();
      if (span == 1) return;
      const int radix = RingFft::first_radix(span);
      if (radix == 2) split<2>(span);
      if (radix == 3) split<3>(span);
      if (radix == 4) split<4>(span);
      if (radix == 5) split<5>(span);
    }
  }

 private:
  DISCOSPHERE_DEVICE Complex* at(int position) const { return numbers_ + position * RingFft::kColumns; }

  // Turns each transform of length `span` into Radix shorter ones.
  template <int Radix>
  DISCOSPHERE_DEVICE void split(int span) const {
    const int shorter = span / Radix;
    const int root_step = 2 * half_ / span;
    Values<Complex, Radix> roots{};
    DISCOSPHERE_UNROLL
    for (int j = 1; j < Radix && Radix % 2 != 0; ++j) roots[j] = root(j * shorter * root_step);
    for_each(half_ / Radix, [&](int i) {
      const int j = i % shorter;
      const int first = (i - j) * Radix + j;
      Values<Complex, Radix> x;
      DISCOSPHERE_UNROLL
      for (int q = 0; q < Radix; ++q) x[q] = load_one(at(first + q * shorter));
      const Values<Complex, Radix> y = butterfly(x, roots);
      set(first, y[0]);
      DISCOSPHERE_UNROLL
      for (int p = 1; p < Radix; ++p) set(first + p * shorter, y[p] * root(j * p * root_step));
    });
  }

  const FftLayout& layout_;
  Complex* numbers_;
  int64_t slot_;
  int64_t channel_;
  int half_;
  int64_t ring_;  // negative past the last column
};

template <class T>
struct AnalyzeRings {
  static constexpr int kThreads = kFftThreads;
  static constexpr int kResidentBlocks = 2;

  FftLayout layout;
  const T* field;
  float* spectra;
  BadValueMarks marks;

  DISCOSPHERE_DEVICE void operator()() const {
    const FftColumn column(layout);
    const int half = column.half();
    const float factor = column.factor();
    const auto good = [&](int position, float value) {
      if (is_good_value(value)) return factor * value;
      *marks.any = marks.channels[column.channel()] = marks.points[column.point(position)] =
          marks.rings[column.ring() * layout.channels.size() + column.channel()] = 1;
      return 0.0F;
    };
    column.for_each(half, [&](int n) {
      const float even = widen(load_one(field + column.field_offset(2 * n)));
      const float odd = widen(load_one(field + column.field_offset(2 * n + 1)));
      column.set(n, {good(2 * n, even), good(2 * n + 1, odd)});
    });
    column.transform();
    column.for_each(half + 1, [&](int k) {
      const Complex own = column.result(k == half ? 0 : k);
      const Complex twin = column.result(k == 0 ? 0 : half - k).conjugate();
      const Complex mode = ((own + twin) - ((own - twin) * column.root(k)).times_i()) * 0.5F;
      store_one(spectra + column.spectrum_offset(k, 0), mode.real);
      store_one(spectra + column.spectrum_offset(k, 1), mode.imaginary);
    });
  }
};

// The inverse of a transform is the conjugate of the transform of the conjugate.
template <class T>
struct SynthesizeRings {
  static constexpr int kThreads = kFftThreads;
  static constexpr int kResidentBlocks = 2;

  FftLayout layout;
  T* field;
  const float* spectra;
  const T* bias;

  DISCOSPHERE_DEVICE void operator()() const {
    const FftColumn column(layout);
    const int half = column.half();
    column.for_each(half / 2 + 1, [&](int k) {
      // The first and the last mode of a real ring are real.
      const auto mode = [&](int j) {
        return Complex{load_one(spectra + column.spectrum_offset(j, 0)),
                       k == 0 ? 0 : load_one(spectra + column.spectrum_offset(j, 1))};
      };
      const Complex own = mode(k);
      const Complex twin = mode(half - k).conjugate();
      const Complex odd = ((own - twin) * column.root(k).conjugate()).times_i();
      column.set(k, ((own + twin) + odd).conjugate());
      if (k > 0) column.set(half - k, (own + twin) - odd);
    });
    column.transform();
    const float factor = column.factor();
    const float added = bias != nullptr ? widen(load_one(bias + column.channel())) : 0;
    column.for_each(half, [&](int n) {
      const Complex pair = column.result(n).conjugate() * factor;
      store_one(field + column.field_offset(2 * n), narrow<T>(pair.real + added));
      store_one(field + column.field_offset(2 * n + 1), narrow<T>(pair.imaginary + added));
    });
  }
};

}  // namespace

void analyze_rings(const Gpu& gpu, const RingFft& fft, const Transposition& rings, const void* field,
                   const PaddedChannels& channels,
                   // NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes there
                   float* spectra, BadValueMarks marks) {
  const FftLayout layout{fft, rings, channels};
  with_float_sums(rings.element, [&]<class T>(T) {
    launch(gpu, layout.blocks(), RingFft::shared_bytes(rings.length),
           AnalyzeRings<T>{layout, static_cast<const T*>(field), spectra, marks});
  });
}

void synthesize_rings(const Gpu& gpu, const RingFft& fft, const Transposition& rings, void* field,
                      const PaddedChannels& channels, const float* spectra, const void* bias) {
  const FftLayout layout{fft, rings, channels};
  with_float_sums(rings.element, [&]<class T>(T) {
    launch(gpu, layout.blocks(), RingFft::shared_bytes(rings.length),
           SynthesizeRings<T>{layout, static_cast<T*>(field), spectra, static_cast<const T*>(bias)});
  });
}

}  // namespace discosphere::detail::gpu
