#include <discosphere/bridge/bfloat16_product.h>

#include <ATen/Context.h>
#include <ATen/native/CPUBlas.h>

#include <array>

namespace discosphere::detail {
namespace {

void multiply_with_onednn(const BFloat16Matrices& of) {
  at::native::cpublas::brgemm(of.rows, of.columns, of.depth, of.a_stride, of.columns, of.c_stride,
                              of.accumulates, reinterpret_cast<const at::BFloat16*>(of.a),
                              reinterpret_cast<const at::BFloat16*>(of.b), of.c, /*is_vnni=*/true);
  at::native::cpublas::brgemm_release();
}

// oneDNN would also emulate the instructions, which is slower than float32. Every processor with AMX has
// these.
bool has_instructions() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx512bf16") != 0;
#else
  return false;
#endif
}

// LibTorch has no way to ask whether its build and ONEDNN_MAX_CPU_ISA allow the product, but refuses a call.
bool onednn_multiplies_pairs() try {
  constexpr int64_t kColumns = 16;
  const std::array<uint16_t, 2> a{at::BFloat16(2).x, at::BFloat16(3).x};
  const std::array<uint16_t, 2 * kColumns> b{at::BFloat16(5).x, at::BFloat16(7).x};
  std::array<float, kColumns> c{};
  multiply_with_onednn({1, kColumns, 2, a.data(), 2, b.data(), c.data(), kColumns, /*accumulates=*/false});
  return c[0] == 2 * 5 + 3 * 7;
} catch (const std::exception&) {
  return false;
}

}  // namespace

BFloat16Product processors_bfloat16_product() {
  if (!has_instructions() || !at::globalContext().userEnabledMkldnn()) return nullptr;
  static const bool works = onednn_multiplies_pairs();
  return works ? multiply_with_onednn : nullptr;
}

}  // namespace discosphere::detail
