#include "gemm.h"

#include <discosphere/support/scratch.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gemm.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/simd/gemm-inl.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

void repeat_product(const float* left, const float* right, float* product, int64_t rows, int64_t depth,
                    int64_t columns, int64_t repeats) {
  const Panels<float> panels(depth, columns);
  const Scratch<float> packed(panels.size());
  panels.fill(packed.data(), [&](int64_t row, int64_t column) { return right[row * columns + column]; });
  for (int64_t i = 0; i < repeats; ++i)
    multiply<float>({left, depth, 1}, rows, depth, packed.data(), panels,
                    product_in(product, columns, false));
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {
HWY_EXPORT(repeat_product);

auto best_repeat_product() { return &HWY_DYNAMIC_DISPATCH(repeat_product); }
}  // namespace discosphere::detail

void bench::repeat_our_product(const float* left, const float* right, float* product, int64_t rows,
                               int64_t depth, int64_t columns, int64_t repeats) {
  discosphere::detail::best_repeat_product()(left, right, product, rows, depth, columns, repeats);
}
#endif
