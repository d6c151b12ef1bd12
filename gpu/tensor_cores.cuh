// The warp-wide matrix instructions and asynchronous copies of sm_80 and later. Older cards never reach them:
// see has_tensor_core_code. Include primitives.h, not this.
//
// Below, lane l of a warp has g = l / 4 and t = l % 4.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define DISCOSPHERE_SM80_ASM(...) asm volatile(__VA_ARGS__)
#else
#define DISCOSPHERE_SM80_ASM(...) __trap()
#endif

namespace discosphere::detail::gpu {

// In a build for sm_75 without sm_80, a newer card may run the code of sm_75.
inline bool has_tensor_core_code(int major_version) {
  bool has_older = false;
  bool has_sm_80 = false;
  for (const int architecture : {__CUDA_ARCH_LIST__}) {
    has_older |= architecture < 800;
    has_sm_80 |= architecture == 800;
  }
  return major_version >= 8 && (has_sm_80 || !has_older);
}

DISCOSPHERE_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts to copy 16 bytes from global to shared memory, or to write zeros if not `real`. They are there for
// this thread after wait_for_copies, and for the others after a barrier beyond that.
DISCOSPHERE_DEVICE void copy_async(void* to, const void* from, bool real) {
  DISCOSPHERE_SM80_ASM("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                       "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0) : "memory");
}

// Waits for all copies that this thread has started.
DISCOSPHERE_DEVICE void wait_for_copies() { DISCOSPHERE_SM80_ASM("cp.async.wait_all;" :: : "memory"); }

// Loads four matrices of 8 rows of 16 bytes from shared memory. Lane l names row l % 8 of matrix l / 8, and
// gets word t of row g of each.
DISCOSPHERE_DEVICE Words load_matrices(const void* row) {
  Words words{};
  DISCOSPHERE_SM80_ASM(
      "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(words.items[0]),
      "=r"(words.items[1]), "=r"(words.items[2]), "=r"(words.items[3]) : "r"(shared_address(row)) : "memory");
  return words;
}

// The same for 16-bit numbers, but lane l gets column g of rows 2t and 2t + 1.
DISCOSPHERE_DEVICE Words load_transposed_matrices(const void* row) {
  Words words{};
  DISCOSPHERE_SM80_ASM(
      "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(words.items[0]),
      "=r"(words.items[1]), "=r"(words.items[2]), "=r"(words.items[3]) : "r"(shared_address(row)) : "memory");
  return words;
}

// Rounds to the nearest, and ties away from zero.
DISCOSPHERE_DEVICE uint32_t to_tf32(float value) {
  uint32_t bits = 0;
  DISCOSPHERE_SM80_ASM("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

#define DISCOSPHERE_MMA(shape, type)                                                                   \
  DISCOSPHERE_SM80_ASM(                                                                                \
      "mma.sync.aligned." shape ".row.col.f32." type "." type                                          \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(sums[0]),          \
      "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a.items[0]), "r"(a.items[1]), "r"(a.items[2]), \
      "r"(a.items[3]), "r"(b_first), "r"(b_second))

// sums += a · bᵀ, where a has 16 rows, b has 8, and each row has 8 words: 16 numbers of 16 bits, or 8 of
// TF32, which is what T = float stands for. A lane holds
//   of a, the words (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4);
//   of b, the words (g, t) and (g, t + 4);
//   of the sums, (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
template <class T>
DISCOSPHERE_DEVICE void multiply_matrices(float* sums, const Words& a, uint32_t b_first, uint32_t b_second) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    DISCOSPHERE_MMA("m16n8k16", "bf16");
  } else if constexpr (std::is_same_v<T, Float16>) {
    DISCOSPHERE_MMA("m16n8k16", "f16");
  } else {
    DISCOSPHERE_MMA("m16n8k8", "tf32");
  }
}

}  // namespace discosphere::detail::gpu

#undef DISCOSPHERE_MMA
#undef DISCOSPHERE_SM80_ASM
