// The spectra of a stencil's filters, and their products with the spectra of rings.
#if defined(DISCOSPHERE_DISCO_FILTER_SPECTRA_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_DISCO_FILTER_SPECTRA_INL_H
#undef DISCOSPHERE_DISCO_FILTER_SPECTRA_INL_H
#else
#define DISCOSPHERE_DISCO_FILTER_SPECTRA_INL_H
#endif

#include <discosphere/disco/cpu/ring_transform-inl.h>
#include <discosphere/disco/cpu/spectra_store.h>
#include <discosphere/disco/plan.h>
#include <discosphere/support/cache_lines.h>
#include <discosphere/support/interrupt.h>

#include <mutex>
#include <optional>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// One alias of one filtered ring, in one block of modes.
template <class T>
struct Term {
  const T* filter;  // [component][mode]
  int64_t offset;   // of its channel 0 in the filtered field's spectra
};

// Built ring by ring as passes ask for them, and kept by the plan.
template <class T>
class FilterSpectra {
 public:
  // The mixed grid is the target of the plan's forward or adjoint footprint.
  FilterSpectra(const ConvPlan& plan, bool adjoint)
      : plan_(plan),
        stencil_(plan.stencil()),
        footprint_(stencil_.footprint(adjoint)),
        symmetry_(plan.symmetry()),
        mixed_(footprint_.target()),
        aliases_(footprint_.shift()),
        blocks_(mode_blocks<T>(mixed_.nlon)),
        term_size_(std::ssize(symmetry_.components) * kBlockModes<T>),
        store_(plan.cpu_spectra.get({HWY_TARGET, sizeof(T), adjoint}, [&] {
          return SpectraStore{{}, decltype(SpectraStore::rings)(mixed_.nlat), {}};
        })) {}

  // A few rings at a time, since an interrupt may be heard only while the lock is open.
  void prepare(Range mixed_rings, const Executor& executor) {
    constexpr int64_t kRingsPerWorker = 2;
    std::optional<RingTransform<T>> transform;
    for (;; check_interrupt()) {
      const std::scoped_lock lock(store_.mutex);
      const std::vector<int64_t> missing = missing_among(mixed_rings);
      if (missing.empty()) return;
      if (!transform) transform.emplace(footprint_.circle(), mixed_.nlon, aliases_);
      executor.run(std::min(std::ssize(missing), kRingsPerWorker * executor.workers),
                   [&](int64_t i) HWY_ATTR { build(missing[i], *transform); });
    }
  }

  const RingTransform<T>& mixed_transform() const { return transform_of(mixed_.nlon, 1); }
  const RingTransform<T>& filtered_transform() const {
    return transform_of(footprint_.source().nlon, aliases_);
  }

  const std::vector<Component>& components() const { return symmetry_.components; }

  // What a function's stored spectra are multiplied by on this ring.
  T sign(int64_t ring, int64_t function) const {
    return mirrored(ring) ? static_cast<T>(symmetry_.north_south_signs[function]) : 1;
  }

  // One ring's spectra in one block of modes.
  struct Filters {
    std::span<const T> all;
    int64_t first;  // of arc 0, which a mirrored ring has last
    int64_t arc_step;
    int64_t alias_step;

    const T* of(int64_t arc, int64_t alias) const {
      return all.data() + first + arc * arc_step + alias * alias_step;
    }
  };

  Filters filters(int64_t ring, int64_t block) const {
    const int64_t step = aliases_ * term_size_;
    const int64_t size = std::ssize(footprint_.arcs(ring)) * step;
    const std::span<const T> all(
        reinterpret_cast<const T*>(store_.rings[stored_as(ring)].get()) + block * size, size);
    return mirrored(ring) ? Filters{all, size - step, -step, term_size_} : Filters{all, 0, step, term_size_};
  }

 private:
  const RingTransform<T>& transform_of(int64_t nlon, int64_t aliases) const {
    const auto make = [&] { return std::any(RingTransform<T>(nlon, mixed_.nlon, aliases)); };
    return std::any_cast<const RingTransform<T>&>(store_.transforms.get({nlon, aliases}, make));
  }

  bool mirrored(int64_t ring) const {
    return !symmetry_.north_south_signs.empty() && 2 * ring >= mixed_.nlat;
  }
  int64_t stored_as(int64_t ring) const { return mirrored(ring) ? mixed_.nlat - 1 - ring : ring; }

  std::vector<int64_t> missing_among(Range mixed_rings) const {
    std::vector<int64_t> missing;
    for (int64_t ring = mixed_rings.begin; ring < mixed_rings.end; ++ring) {
      const bool listed = mirrored(ring) && stored_as(ring) >= mixed_rings.begin;
      if (!listed && !store_.rings[stored_as(ring)] && !footprint_.arcs(ring).empty())
        missing.push_back(stored_as(ring));
    }
    return missing;
  }

  // Each arc is transformed as a ring of the common circle, with the functions as its channels.
  void build(int64_t ring, const RingTransform<T>& transform) {
    const std::span<const Arc> arcs = footprint_.arcs(ring);
    const int64_t size = stencil_.basis_size;
    const int64_t circle = footprint_.circle();
    const int64_t count = blocks_ * std::ssize(arcs) * aliases_ * term_size_;
    auto memory = hwy::AllocateAligned<uint8_t>(count * sizeof(T));
    if (!memory) throw std::bad_alloc();
    T* const spectra = reinterpret_cast<T*>(memory.get());

    const Scratch<T> samples(circle * size);
    const Scratch<T> modes(blocks_ * aliases_ * size * kModeRow<T>);
    const Scratch<T> work(transform.work_size());
    const ConstField field{reinterpret_cast<const std::byte*>(samples.data()),
                           sizeof(T) == 8 ? Element::Float64 : Element::Float32,
                           1,
                           1,
                           circle,
                           size};
    for (int64_t i = 0; i < std::ssize(arcs); ++i) {
      std::fill_n(samples.data(), circle * size, T{0});
      for (int64_t n = 0; n < arcs[i].length; ++n) {
        const double* values = &stencil_.values[(arcs[i].tap + n * footprint_.tap_step()) * size];
        T* to = &samples[wrap(arcs[i].first + n, circle) * size];
        for (int64_t k = 0; k < size; ++k)
          to[k] = static_cast<T>(values[k] * 2 / static_cast<double>(circle));
      }
      for (int64_t k = 0; k < size; k += kLanes<T>) {
        transform.analyze(field, field.at(0, 0, 0, k), std::min(kLanes<T>, size - k),
                          {&modes[k * kModeRow<T>], aliases_ * size * kModeRow<T>, size * kModeRow<T>},
                          work.data());
      }
      for (int64_t row = 0; row < blocks_ * aliases_; ++row) {
        const int64_t block = row / aliases_;
        keep_components(&modes[row * size * kModeRow<T>], block,
                        &spectra[((block * std::ssize(arcs) + i) * aliases_ + row % aliases_) * term_size_]);
      }
    }
    store_.rings[ring] = std::move(memory);
    plan_.count_bytes(count * sizeof(T));
  }

  // H is the conjugate of what the transform gives. The samples already carry 2/L, which is twice too much
  // for the two modes that are their own mirror images.
  void keep_components(const T* functions, int64_t block, T* to) const {
    for (const Component& component : symmetry_.components) {
      const T* from = functions + component.function * kModeRow<T> + (component.odd ? kBlockModes<T> : 0);
      for (int64_t n = 0; n < kBlockModes<T>; ++n) to[n] = component.odd ? -from[n] : from[n];
      if (block == 0) to[0] /= 2;
      if (mixed_.nlon % 2 == 0 && block == blocks_ - 1) to[mixed_.nlon / 2 % kBlockModes<T>] /= 2;
      to += kBlockModes<T>;
    }
  }

  const ConvPlan& plan_;
  const Stencil& stencil_;
  const Footprint& footprint_;
  const Symmetry& symmetry_;
  GridSize mixed_;
  int64_t aliases_;
  int64_t blocks_;
  int64_t term_size_;
  SpectraStore& store_;
};

// A register tile holds this many components of one channel.
inline constexpr int kComponentsAtOnce = 5;

// Some consecutive components of one mixed ring's filters, in one block of modes.
template <class T>
struct FilterSlice {
  std::span<const Term<T>> terms;
  int64_t first;
  const Component* components;
  const T* signs;
  int64_t basis_size;
  int64_t ahead;  // from a term's filter to numbers that the next ring will need
};

template <int Count, class T>
HWY_INLINE void prefetch_filter(const T* filter, int64_t ahead) {
  DISCOSPHERE_UNROLL
  for (int64_t at = 0; at < Count * kBlockModes<T>; at += kPerCacheLine<T>)
    __builtin_prefetch(filter + ahead + at, 0, 2);
}

// rows[channel][k] = Σ_terms H_k · filtered[channel]. An odd component's H is i times what is stored.
template <int Count, class T>
HWY_NOINLINE void gather_modes(const FilterSlice<T>& slice, const T* filtered, int64_t channels, T* rows) {
  for (int64_t c = 0; c < channels; ++c, filtered += kModeRow<T>, rows += slice.basis_size * kModeRow<T>) {
    Complex<T> sum[Count][kModeVectors];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Count * kModeVectors; ++i)
      sum[i / kModeVectors][i % kModeVectors] = Complex<T>::zero();
    for (const Term<T>& term : slice.terms) {
      const T* filter = term.filter + slice.first * kBlockModes<T>;
      if (c == 0) prefetch_filter<Count>(filter, slice.ahead);
      DISCOSPHERE_UNROLL
      for (int v = 0; v < kModeVectors; ++v) {
        const Vector<T> re = load(filtered + term.offset + v * kLanes<T>);
        const Vector<T> im = load(filtered + term.offset + kBlockModes<T> + v * kLanes<T>);
        DISCOSPHERE_UNROLL
        for (int j = 0; j < Count; ++j) {
          const Vector<T> factor = load(filter + j * kBlockModes<T> + v * kLanes<T>);
          sum[j][v] = {hn::MulAdd(factor, re, sum[j][v].re), hn::MulAdd(factor, im, sum[j][v].im)};
        }
      }
    }
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Count * kModeVectors; ++i) {
      const int64_t j = slice.first + i / kModeVectors;
      const Component& component = slice.components[j];
      T* to = rows + component.function * kModeRow<T> + i % kModeVectors * kLanes<T>;
      Complex<T> value = sum[i / kModeVectors][i % kModeVectors];
      if (component.odd) value = {hn::Neg(value.im), value.re};
      const Complex<T> before =
          component.second ? Complex<T>{load(to), load(to + kBlockModes<T>)} : Complex<T>::zero();
      value = before.plus_scaled(slice.signs[j], value);
      store(value.re, to);
      store(value.im, to + kBlockModes<T>);
    }
  }
}

// The transpose: filtered[channel] += Σ_k conj(H_k) · rows[channel][k], for every term.
template <int Count, class T>
HWY_NOINLINE void scatter_modes(const FilterSlice<T>& slice, const T* rows, int64_t channels, T* filtered) {
  for (int64_t c = 0; c < channels; ++c, filtered += kModeRow<T>, rows += slice.basis_size * kModeRow<T>) {
    Complex<T> held[Count][kModeVectors];
    DISCOSPHERE_UNROLL
    for (int i = 0; i < Count * kModeVectors; ++i) {
      const int64_t j = slice.first + i / kModeVectors;
      const T* from = rows + slice.components[j].function * kModeRow<T> + i % kModeVectors * kLanes<T>;
      Complex<T> value{load(from), load(from + kBlockModes<T>)};
      if (slice.components[j].odd) value = {value.im, hn::Neg(value.re)};
      held[i / kModeVectors][i % kModeVectors] = Complex<T>::zero().plus_scaled(slice.signs[j], value);
    }
    for (const Term<T>& term : slice.terms) {
      const T* filter = term.filter + slice.first * kBlockModes<T>;
      if (c == 0) prefetch_filter<Count>(filter, slice.ahead);
      T* const row = filtered + term.offset;
      DISCOSPHERE_UNROLL
      for (int v = 0; v < kModeVectors; ++v) {
        Complex<T> sum{load(row + v * kLanes<T>), load(row + kBlockModes<T> + v * kLanes<T>)};
        DISCOSPHERE_UNROLL
        for (int j = 0; j < Count; ++j) {
          const Vector<T> factor = load(filter + j * kBlockModes<T> + v * kLanes<T>);
          sum = {hn::MulAdd(factor, held[j][v].re, sum.re), hn::MulAdd(factor, held[j][v].im, sum.im)};
        }
        store(sum.re, row + v * kLanes<T>);
        store(sum.im, row + kBlockModes<T> + v * kLanes<T>);
      }
    }
  }
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
