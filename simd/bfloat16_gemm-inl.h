// The products of gemm-inl.h with both factors rounded to bfloat16, for processors that multiply those
// faster.
#if defined(DISCOSPHERE_SIMD_BFLOAT16_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_BFLOAT16_GEMM_INL_H
#undef DISCOSPHERE_SIMD_BFLOAT16_GEMM_INL_H
#else
#define DISCOSPHERE_SIMD_BFLOAT16_GEMM_INL_H
#endif

#include <discosphere/simd/gemm-inl.h>
#include <discosphere/support/bfloat16_product.h>
#include <discosphere/support/cache_lines.h>
#include <discosphere/support/scratch.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// Zeros fill up AMX's last step of 32, since oneDNN would otherwise shorten every step to a divisor of the
// depth.
inline int64_t padded_depth(int64_t depth) { return round_up(depth, depth < 32 ? 2 : 32); }

// Rounds a right operand's first `depth` rows in place. Rows 2r and 2r + 1 then share the memory of row r.
inline void pair_rows(float* b, int64_t depth, const Panels<float>& panels) {
  const BFloat16Codec::Wide wide;
  const hn::RebindToUnsigned<BFloat16Codec::Wide> bits;
  for (int64_t start = 0; start < panels.padded_columns(); start += panels.step()) {
    const int64_t width = panels.width(start);
    for (int64_t row = 0; row < padded_depth(depth); row += 2) {
      for (int64_t c = 0; c < width; c += kLanes<float>) {
        const auto rounded = [&](int64_t own) HWY_ATTR {
          return own < depth ? BFloat16Codec::rounded(load(b + panels.offset(own, start) + c))
                             : hn::Zero(wide);
        };
        const auto low = hn::And(rounded(row), hn::Set(wide, 0xffff));
        const auto high = rounded(row + 1);
        const auto pairs = hn::Or(hn::BitCast(bits, low), hn::ShiftLeft<16>(hn::BitCast(bits, high)));
        store(hn::BitCast(kTag<float>, pairs), b + panels.offset(row / 2, start) + c);
      }
    }
  }
}

// Like multiply, for a B from pair_rows and no addend but C itself. One of A's strides is 1, and A can be
// read in whole vectors along it.
inline void multiply_pairs(BFloat16Product product, LeftOperand<float> a, int64_t rows, int64_t depth,
                           const float* b, const Panels<float>& panels, Product<float> c) {
  const int64_t stride = padded_to_odd_lines<uint16_t>(depth);
  const Scratch<uint16_t> left(rows * stride);
  if (a.depth_stride == 1) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t d = 0; d < depth; d += kLanes<float>)
        BFloat16Codec::write(load(a.data + row * a.row_stride + d), &left[row * stride + d]);
    }
  } else {
    for (int64_t row = 0; row < rows; row += kLanes<float>) {
      write_transposed<float, BFloat16Codec>(a.data + row, a.depth_stride,
                                             std::min(kLanes<float>, rows - row), depth, &left[row * stride],
                                             stride);
    }
  }
  for (int64_t row = 0; row < rows; ++row)
    std::fill_n(left.data() + row * stride + depth, padded_depth(depth) - depth, uint16_t{0});
  for (int64_t start = 0; start < panels.padded_columns(); start += panels.step()) {
    product({rows, panels.width(start), padded_depth(depth), left.data(), stride,
             reinterpret_cast<const uint16_t*>(b + panels.offset(0, start)), c.data + start, c.row_stride,
             c.addend != nullptr});
  }
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
