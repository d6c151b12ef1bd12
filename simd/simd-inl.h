// Vector types, and loads and stores of the four element types.
//
// Like every -inl.h file, this is compiled once per instruction set: the guard flips with Highway's.
#if defined(DISCOSPHERE_SIMD_SIMD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_SIMD_INL_H
#undef DISCOSPHERE_SIMD_SIMD_INL_H
#else
#define DISCOSPHERE_SIMD_SIMD_INL_H
#endif

#include <discosphere/support/field.h>
#include <discosphere/support/half.h>
#include <discosphere/support/integer.h>

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <type_traits>

// Arrays of vectors stay in registers only if the loops over them are unrolled.
#define DISCOSPHERE_UNROLL _Pragma("GCC unroll 32")

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
inline constexpr hn::ScalableTag<T> kTag{};
template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <class T>
inline constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());

inline constexpr int kRegisters = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 16 : 32;
// Elsewhere, Highway's masked load reads the whole vector.
inline constexpr bool kMasksLoads = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !HWY_IS_ASAN;

template <class T>
HWY_INLINE Vector<T> load(const T* from) {
  return hn::LoadU(kTag<T>, from);
}

template <class T>
HWY_INLINE void store(Vector<T> value, T* to) {
  hn::StoreU(value, kTag<T>, to);
}

template <class T>
HWY_INLINE Vector<T> broadcast(T value) {
  return hn::Set(kTag<T>, value);
}

// Calls function(std::integral_constant<int, value>), for a value from 1 to Max.
template <int Max, class Function>
HWY_INLINE void with_constant(int64_t value, const Function& function) {
  if constexpr (Max > 1) {
    if (value < Max) return with_constant<Max - 1>(value, function);
  }
  function(std::integral_constant<int, Max>());
}

// A codec moves whole vectors between memory of one element type and registers.
template <class T>
struct PlainCodec {
  using Stored = T;
  static HWY_INLINE Vector<T> read(const T* from) { return load(from); }
  static HWY_INLINE void write(Vector<T> value, T* to) { store(value, to); }
};

struct BFloat16Codec {
  using Stored = uint16_t;
  using Wide = hn::Rebind<int32_t, hn::ScalableTag<float>>;
  using Narrow = hn::Rebind<int16_t, Wide>;

  static HWY_INLINE Vector<float> read(const uint16_t* from) {
    const auto bits = hn::PromoteTo(Wide(), hn::LoadU(Narrow(), reinterpret_cast<const int16_t*>(from)));
    return hn::BitCast(kTag<float>, hn::ShiftLeft<16>(bits));
  }

  // Highway 1.0.3's own demotion truncates.
  static HWY_INLINE hn::Vec<Wide> rounded(Vector<float> value) {
    const auto quiet_nan = hn::BitCast(kTag<float>, hn::Set(Wide(), 0x7fc00000));
    const auto bits = hn::BitCast(Wide(), hn::IfThenElse(hn::Eq(value, value), value, quiet_nan));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Wide(), 1));
    return hn::ShiftRight<16>(hn::Add(bits, hn::Add(odd, hn::Set(Wide(), 0x7fff))));
  }

  static HWY_INLINE void write(Vector<float> value, uint16_t* to) {
    hn::StoreU(hn::DemoteTo(Narrow(), rounded(value)), Narrow(), reinterpret_cast<int16_t*>(to));
  }
};

struct Float16Codec {
  using Stored = uint16_t;

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  using Narrow = hn::Rebind<hwy::float16_t, hn::ScalableTag<float>>;

  static HWY_INLINE Vector<float> read(const uint16_t* from) {
    return hn::PromoteTo(kTag<float>, hn::LoadU(Narrow(), reinterpret_cast<const hwy::float16_t*>(from)));
  }
  static HWY_INLINE void write(Vector<float> value, uint16_t* to) {
    hn::StoreU(hn::DemoteTo(Narrow(), value), Narrow(), reinterpret_cast<hwy::float16_t*>(to));
  }
#else  // Where Highway emulates float16, it truncates and loses infinities.
  static HWY_INLINE Vector<float> read(const uint16_t* from) {
    float lanes[kLanes<float>];
    for (int64_t i = 0; i < kLanes<float>; ++i) lanes[i] = float_from_float16(from[i]);
    return load(lanes);
  }
  static HWY_INLINE void write(Vector<float> value, uint16_t* to) {
    float lanes[kLanes<float>];
    store(value, lanes);
    for (int64_t i = 0; i < kLanes<float>; ++i) to[i] = float16_from_float(lanes[i]);
  }
#endif
};

// Calls function(codec) with the codec between `element` and sums of type T.
template <class T, class Function>
HWY_INLINE void with_codec(Element element, const Function& function) {
  if constexpr (std::is_same_v<T, float>) {
    if (element == Element::BFloat16) return function(BFloat16Codec());
    if (element == Element::Float16) return function(Float16Codec());
  }
  function(PlainCodec<T>());
}

// In pieces of 16, 8, ... numbers, up to `Most`. A call of memcpy would take several times as long.
template <int Most, class Stored>
HWY_INLINE void copy_few(const Stored* from, int64_t count, Stored* to) {
  if ((count & Most) != 0) {
    std::memcpy(to, from, Most * sizeof(Stored));
    from += Most;
    to += Most;
  }
  if constexpr (Most > 1) copy_few<Most / 2>(from, count, to);
}

// Moves the first `count` lanes and touches no memory beyond them. The other lanes read as zero.
template <class T, class Codec = PlainCodec<T>>
HWY_INLINE Vector<T> read_first(const typename Codec::Stored* from, int64_t count) {
  using Stored = typename Codec::Stored;
  Stored lanes[kLanes<T>] = {};
  if constexpr (!kMasksLoads) {
    copy_few<kLanes<T>>(from, count, lanes);
  } else if constexpr (std::is_same_v<Stored, T>) {
    return hn::MaskedLoad(hn::FirstN(kTag<T>, count), kTag<T>, from);
  } else {  // AVX2 masks 16-bit numbers only in pairs.
    const hn::Rebind<Stored, hn::ScalableTag<T>> tag;
    const hn::Repartition<uint32_t, decltype(tag)> pairs;
    const auto even =
        hn::MaskedLoad(hn::FirstN(pairs, count / 2), pairs, reinterpret_cast<const uint32_t*>(from));
    const auto last = hn::IfThenElseZero(hn::FirstN(tag, count), hn::Set(tag, from[count - 1]));
    hn::StoreU(hn::IfThenElse(hn::FirstN(tag, count / 2 * 2), hn::BitCast(tag, even), last), tag, lanes);
  }
  return Codec::read(lanes);
}

template <class T, class Codec = PlainCodec<T>>
HWY_INLINE void write_first(Vector<T> value, typename Codec::Stored* to, int64_t count) {
  using Stored = typename Codec::Stored;
  Stored lanes[kLanes<T>];
  Codec::write(value, lanes);
  if constexpr (HWY_MEM_OPS_MIGHT_FAULT) {
    copy_few<kLanes<T>>(lanes, count, to);
  } else if constexpr (std::is_same_v<Stored, T>) {
    hn::BlendedStore(value, hn::FirstN(kTag<T>, count), kTag<T>, to);
  } else {
    const hn::Rebind<Stored, hn::ScalableTag<T>> tag;
    hn::BlendedStore(hn::LoadU(tag, lanes), hn::FirstN(tag, count), tag, to);
  }
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
