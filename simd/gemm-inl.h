// Matrix products on one thread, for operands that are already in cache.
#if defined(DISCOSPHERE_SIMD_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_SIMD_GEMM_INL_H
#undef DISCOSPHERE_SIMD_GEMM_INL_H
#else
#define DISCOSPHERE_SIMD_GEMM_INL_H
#endif

#include <discosphere/simd/points-inl.h>
#include <discosphere/support/cache_lines.h>

#include <hwy/cache_control.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

// A register tile takes rows × vectors sums, one row of B and one element of A.
inline constexpr int kGemmRows = 6;
inline constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
// So many rows of a panel fill at most half of L1.
inline constexpr int64_t kGemmDepth = kRegisters == 32 ? 96 : 256;

// The left operand: element (row, d) is data[row · row_stride + d · depth_stride].
template <class T>
struct LeftOperand {
  const T* data;
  int64_t row_stride;
  int64_t depth_stride;
};

// Where a product goes, and what is added to it: nothing, the destination itself, or a row of biases.
template <class T>
struct Product {
  T* data;
  int64_t row_stride;
  const T* addend;
  int64_t addend_stride;
};

template <class T>
Product<T> product_in(T* data, int64_t row_stride, bool accumulate) {
  return {data, row_stride, accumulate ? data : nullptr, row_stride};
}

// The right operand is cut into panels of a few vectors' width, each of them dense and row-major.
template <class T>
class Panels {
 public:
  Panels(int64_t depth, int64_t columns)
      : depth_(depth), columns_(columns), padded_(round_up(columns, kLanes<T>)) {
    const int64_t vectors = padded_ / kLanes<T>;
    step_ = even_step(vectors, kPanelVectors) * kLanes<T>;
  }

  int64_t padded_columns() const { return padded_; }
  int64_t size() const { return depth_ * padded_; }
  // Panels start at the multiples of step().
  int64_t step() const { return step_; }
  int64_t width(int64_t start) const { return std::min(step_, padded_ - start); }
  int64_t offset(int64_t row, int64_t start) const { return start * depth_ + row * width(start); }

  void clear_row(T* data, int64_t row) const {
    for (int64_t start = 0; start < padded_; start += step_)
      std::fill_n(data + offset(row, start), width(start), T{0});
  }

  // Sets every element to element(row, column), and the padding to zero.
  template <class Function>
  void fill(T* to, const Function& element) const {
    for (int64_t start = 0; start < padded_; start += step_) {
      for (int64_t row = 0; row < depth_; ++row) {
        for (int64_t c = start; c < start + width(start); ++c) *to++ = c < columns_ ? element(row, c) : 0;
      }
    }
  }

 private:
  int64_t depth_;
  int64_t columns_;
  int64_t padded_;
  int64_t step_;
};

// Copies `width` channels of `count` consecutive points into a right operand, from `first_row` on.
template <class T>
void read_panels(const ConstField& field, const std::byte* first, int64_t count, int64_t width,
                 const Panels<T>& panels, T* to, int64_t first_row = 0) {
  for (int64_t start = 0; start < width; start += panels.step()) {
    read_points<T>(field, first + (field.at(0, 0, 0, start) - field.data), count,
                   std::min(panels.step(), width - start),
                   {to + panels.offset(first_row, start), panels.width(start)});
  }
}

template <int Vectors, class T>
HWY_NOINLINE void multiply_panel(LeftOperand<T> a, int64_t rows, int64_t depth, const T* b, Product<T> c) {
  // While this piece of B is used, the next one, which follows it in memory, comes into cache.
  const T* ahead = b + depth * Vectors * kLanes<T>;
  const int64_t lines_per_tile =
      ceil_div(depth * Vectors * kLanes<T>, kPerCacheLine<T> * ceil_div(rows, kGemmRows));

  for (int64_t first = 0; first < rows; first += kGemmRows) {
    const int64_t valid = std::min<int64_t>(kGemmRows, rows - first);
    const T* left[kGemmRows];
    Vector<T> sum[kGemmRows][Vectors];
    DISCOSPHERE_UNROLL
    for (int r = 0; r < kGemmRows; ++r) {
      const int64_t row = first + std::min<int64_t>(r, valid - 1);  // a short tile repeats its last row
      left[r] = a.data + row * a.row_stride;
      DISCOSPHERE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        sum[r][v] = hn::Zero(kTag<T>);
        hwy::Prefetch(c.data + row * c.row_stride + v * kLanes<T>);
      }
    }
    if (lines_per_tile <= 32) {
      for (int64_t line = 0; line < lines_per_tile; ++line, ahead += kPerCacheLine<T>)
        __builtin_prefetch(ahead, 0, 2);
    }
    const T* right = b;
    _Pragma("GCC unroll 2") for (int64_t d = 0, at = 0; d < depth;
                                 ++d, at += a.depth_stride, right += Vectors * kLanes<T>) {
      Vector<T> row[Vectors];
      DISCOSPHERE_UNROLL
      for (int v = 0; v < Vectors; ++v) row[v] = load(right + v * kLanes<T>);
      DISCOSPHERE_UNROLL
      for (int r = 0; r < kGemmRows; ++r) {
        const Vector<T> factor = broadcast(left[r][at]);
        DISCOSPHERE_UNROLL
        for (int v = 0; v < Vectors; ++v) sum[r][v] = hn::MulAdd(factor, row[v], sum[r][v]);
      }
    }
    DISCOSPHERE_UNROLL
    for (int r = 0; r < kGemmRows; ++r) {
      if (r >= valid) break;
      DISCOSPHERE_UNROLL
      for (int v = 0; v < Vectors; ++v) {
        if (c.addend)
          sum[r][v] = hn::Add(sum[r][v], load(c.addend + (first + r) * c.addend_stride + v * kLanes<T>));
        store(sum[r][v], c.data + (first + r) * c.row_stride + v * kLanes<T>);
      }
    }
  }
}

// C = addend + A · B over B's first `depth` rows, with `depth` ≥ 1. C has B's padded width.
template <class T>
void multiply(LeftOperand<T> a, int64_t rows, int64_t depth, const T* b, const Panels<T>& panels,
              Product<T> c) {
  const int64_t piece = even_step(depth, kGemmDepth);
  for (int64_t column = 0; column < panels.padded_columns(); column += panels.step()) {
    for (int64_t d = 0; d < depth; d += piece) {
      Product<T> part = product_in(c.data + column, c.row_stride, d > 0);
      if (d == 0 && c.addend) part = {part.data, c.row_stride, c.addend + column, c.addend_stride};
      with_constant<kPanelVectors>(panels.width(column) / kLanes<T>, [&](auto vectors) HWY_ATTR {
        multiply_panel<vectors(), T>({a.data + d * a.depth_stride, a.row_stride, a.depth_stride}, rows,
                                     std::min(piece, depth - d), b + panels.offset(d, column), part);
      });
    }
  }
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
