// Consecutive channels in registers: loads, stores and atomic sums, 128 bits at a time where memory allows.
#pragma once

#include <discosphere/gpu/primitives.h>

#include <cstring>

namespace discosphere::detail::gpu {

template <class T>
inline constexpr int kPack = kPackBytes / sizeof(T);

// Index these only in unrolled loops, or they leave the registers.
template <class S, int N>
struct Values {
  S items[N];

  DISCOSPHERE_DEVICE S& operator[](int i) { return items[i]; }
  DISCOSPHERE_DEVICE const S& operator[](int i) const { return items[i]; }

  DISCOSPHERE_DEVICE void add(S factor, const Values& other) {
    DISCOSPHERE_UNROLL
    for (int i = 0; i < N; ++i) items[i] += factor * other[i];
  }

  DISCOSPHERE_DEVICE S dot(const Values& other) const {
    S sum = 0;
    DISCOSPHERE_UNROLL
    for (int i = 0; i < N; ++i) sum += items[i] * other[i];
    return sum;
  }

  DISCOSPHERE_DEVICE Values times(S factor) const {
    Values product;
    DISCOSPHERE_UNROLL
    for (int i = 0; i < N; ++i) product[i] = factor * items[i];
    return product;
  }
};

template <class T>
using Pack = Values<Sum<T>, kPack<T>>;

DISCOSPHERE_DEVICE float widen(float value) { return value; }
DISCOSPHERE_DEVICE double widen(double value) { return value; }

template <class T>
DISCOSPHERE_DEVICE T narrow(Sum<T> value) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    return to_bfloat16(value);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return to_float16(value);
  } else {
    return value;
  }
}

// Whether rows of `width` elements that start at `data` consist of whole, aligned packs.
inline bool is_packed(const void* data, int64_t width, Element element) {
  return reinterpret_cast<uintptr_t>(data) % kPackBytes == 0 && width * bytes_of(element) % kPackBytes == 0;
}

// The first `count` of N numbers; the others are zero. With `packed`, `from` is aligned and `count` is a
// whole number of packs.
template <int N, class T>
DISCOSPHERE_DEVICE Values<Sum<T>, N> load(const T* from, int count = N, bool packed = true) {
  static_assert(N % kPack<T> == 0);
  Values<Sum<T>, N> values{};
  if (packed) {
    DISCOSPHERE_UNROLL
    for (int first = 0; first < N; first += kPack<T>) {
      if (first >= count) continue;
      const Bits128 bits = load_128(from + first);
      Values<T, kPack<T>> stored;
      memcpy(&stored, &bits, kPackBytes);
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kPack<T>; ++i) values[first + i] = widen(stored[i]);
    }
  } else {
    DISCOSPHERE_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) values[i] = widen(load_one(from + i));
    }
  }
  return values;
}

template <int N, class T>
DISCOSPHERE_DEVICE void store(T* to, const Values<Sum<T>, N>& values, int count = N, bool packed = true) {
  static_assert(N % kPack<T> == 0);
  if (packed) {
    DISCOSPHERE_UNROLL
    for (int first = 0; first < N; first += kPack<T>) {
      if (first >= count) continue;
      Values<T, kPack<T>> stored;
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kPack<T>; ++i) stored[i] = narrow<T>(values[first + i]);
      Bits128 bits;
      memcpy(&bits, &stored, kPackBytes);
      store_128(to + first, bits);
    }
  } else {
    DISCOSPHERE_UNROLL
    for (int i = 0; i < N; ++i) {
      if (i < count) store_one(to + i, narrow<T>(values[i]));
    }
  }
}

// The first `count` of four numbers; the others are zero. With `aligned`, one load takes all four or none.
template <class T>
DISCOSPHERE_DEVICE Pack<float> load_four(const T* from, int count, bool aligned) {
  if constexpr (std::is_same_v<T, float>) {
    return load<kPack<float>>(from, count, aligned);
  } else {
    Values<T, kPack<float>> stored{};
    if (!aligned) {
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kPack<float>; ++i) {
        if (i < count) stored[i] = load_one(from + i);
      }
    } else if (count > 0) {
      const uint64_t bits = load_64(from);
      memcpy(&stored, &bits, sizeof(bits));
    }
    return {widen(stored[0]), widen(stored[1]), widen(stored[2]), widen(stored[3])};
  }
}

// A pack of sums, as T. For a 16-bit T that is half a pack, which needs half the alignment.
template <class T>
DISCOSPHERE_DEVICE void store_sums(T* to, const Pack<Sum<T>>& sums) {
  if constexpr (std::is_same_v<T, Sum<T>>) {
    store(to, sums);
  } else {
    Values<T, kPack<float>> stored;
    DISCOSPHERE_UNROLL
    for (int i = 0; i < kPack<float>; ++i) stored[i] = narrow<T>(sums[i]);
    uint64_t bits = 0;
    memcpy(&bits, &stored, sizeof(bits));
    store_64(to, bits);
  }
}

// The first `count` of four sums, at least one. With `aligned`, one store takes all four.
template <class T>
DISCOSPHERE_DEVICE void store_four(T* to, const Pack<float>& sums, int count, bool aligned) {
  if (aligned) return store_sums(to, sums);
  DISCOSPHERE_UNROLL
  for (int i = 0; i < kPack<float>; ++i) {
    if (i < count) store_one(to + i, narrow<T>(sums[i]));
  }
}

// The one place that decides between a 128-bit atomic and scalar ones, for `count` floats in global memory.
DISCOSPHERE_DEVICE bool takes_vector_atomic([[maybe_unused]] const float* to, [[maybe_unused]] int count,
                                            [[maybe_unused]] bool allowed) {
#ifdef DISCOSPHERE_SCALAR_ATOMICS
  return false;
#else
  return has_atomic_add_4() && allowed && count >= 4 && reinterpret_cast<uintptr_t>(to) % kPackBytes == 0;
#endif
}

// Adds the first `count` values to global memory.
template <class S, int N>
DISCOSPHERE_DEVICE void add_atomically(S* to, const Values<S, N>& values, int count,
                                       [[maybe_unused]] bool allow_vector) {
  DISCOSPHERE_UNROLL
  for (int first = 0; first < N; first += kPack<S>) {
    if constexpr (std::is_same_v<S, float>) {
      if (takes_vector_atomic(to + first, count - first, allow_vector)) {
        atomic_add_4(to + first, &values[first]);
        continue;
      }
    }
    DISCOSPHERE_UNROLL
    for (int i = first; i < first + kPack<S>; ++i) {
      if (i < count) atomic_add(to + i, values[i]);
    }
  }
}

}  // namespace discosphere::detail::gpu
