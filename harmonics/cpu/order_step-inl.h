// The step within one order's matrix, between rings and degrees: a matrix product for each parity of l − m.
#if defined(DISCOSPHERE_HARMONICS_ORDER_STEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_HARMONICS_ORDER_STEP_INL_H
#undef DISCOSPHERE_HARMONICS_ORDER_STEP_INL_H
#else
#define DISCOSPHERE_HARMONICS_ORDER_STEP_INL_H
#endif

#include <discosphere/harmonics/components.h>
#include <discosphere/harmonics/cpu/order_matrices-inl.h>
#include <discosphere/simd/gemm-inl.h>
#include <discosphere/support/scratch.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

template <class T>
class OrderStep {
 public:
  OrderStep(const LegendreFunctions& legendre, const OrderMatrices<T>& matrices, int64_t order,
            int64_t first_pair)
      : legendre_(legendre),
        matrices_(matrices),
        order_(order),
        pairs_(std::span(legendre.pairs).subspan(first_pair)),
        terms_(legendre.functions() * std::ssize(pairs_)),
        row_stride_(padded_to_odd_lines<T>(terms_)),
        values_(2 * degrees(0) * row_stride_) {
    legendre.evaluate(order, first_pair,
                      {values_.data(), kElementOf<T>, degrees(0) * row_stride_, row_stride_});
  }

  void to_degrees() const {
    const Panels<T> panels(terms_, matrices_.columns);
    const Scratch<T> folded(2 * panels.size());
    fold(panels, folded.data(), folded.data() + panels.size());
    for (int64_t parity = 0; parity < 2 && degrees(parity) > 0; ++parity) {
      multiply<T>({values(parity), row_stride_, 1}, degrees(parity), terms_,
                  folded.data() + parity * panels.size(), panels,
                  product_in(matrices_.row(order_, parity), 2 * matrices_.columns, false));
    }
  }

  void to_rings() const {
    const int64_t size = terms_ * matrices_.columns;
    const Scratch<T> sums(2 * size);
    const Scratch<T> coefficients(degrees(0) * matrices_.columns);
    if (degrees(1) == 0) std::fill_n(sums.data() + size, size, T{0});
    for (int64_t parity = 0; parity < 2 && degrees(parity) > 0; ++parity) {
      const Panels<T> panels(degrees(parity), matrices_.columns);
      for (int64_t i = 0; i < degrees(parity); ++i) {
        const T* const row = matrices_.row(order_, 2 * i + parity);
        for_each_vector(panels, i, [&](int64_t column, int64_t place) HWY_ATTR {
          store(load(row + column), coefficients.data() + place);
        });
      }
      multiply<T>({values(parity), 1, row_stride_}, terms_, degrees(parity), coefficients.data(), panels,
                  product_in(sums.data() + parity * size, matrices_.columns, false));
    }
    unfold(sums.data(), sums.data() + size);
  }

 private:
  int64_t degrees(int64_t parity) const { return (legendre_.key.degrees - order_ + 1 - parity) / 2; }
  const T* values(int64_t parity) const { return values_.data() + parity * degrees(0) * row_stride_; }

  // Calls visit(column, its place in the panels) for the vectors of one row.
  template <class Visit>
  static HWY_INLINE void for_each_vector(const Panels<T>& panels, int64_t row, const Visit& visit) {
    for (int64_t start = 0; start < panels.padded_columns(); start += panels.step()) {
      for (int64_t i = 0; i < panels.width(start); i += kLanes<T>)
        visit(start + i, panels.offset(row, start) + i);
    }
  }

  void prefetch(RingPair pair) const {
    for (const int64_t ring : {pair.ring, std::max(pair.ring, pair.image)}) {
      for (int64_t i = 0; i < matrices_.columns; i += kPerCacheLine<T>)
        __builtin_prefetch(matrices_.row(order_, ring) + i);
    }
  }

  // Each ring plus and minus its image, as each function meets them.
  void fold(const Panels<T>& panels, T* even, T* odd) const {
    constexpr int64_t kPairsAhead = 4;
    const int64_t width = matrices_.width;
    for (int64_t term = 0; term < terms_; ++term) {
      const int function = term < std::ssize(pairs_) ? 0 : 1;
      const RingPair pair = pairs_[term - function * pairs_.size()];
      const T* const ring = matrices_.row(order_, pair.ring);
      const T* const image = pair.image < 0 ? nullptr : matrices_.row(order_, pair.image);
      if (term + kPairsAhead < std::ssize(pairs_)) prefetch(pairs_[term + kPairsAhead]);
      const Vector<T> mirror = broadcast<T>(image_sign(legendre_.key.vector, function));
      int number = 0;
      for_each_vector(panels, term, [&](int64_t column, int64_t place) HWY_ATTR {
        if (column == (number + 1) * width) ++number;
        const int64_t source = column + (source_number(function, number) - number) * width;
        const Vector<T> sign = broadcast<T>(source_sign(function, number));
        const Vector<T> own = hn::Mul(sign, load(ring + source));
        const Vector<T> other = image ? hn::Mul(sign, load(image + source)) : hn::Zero(kTag<T>);
        store(hn::MulAdd(mirror, other, own), even + place);
        store(hn::NegMulAdd(mirror, other, own), odd + place);
      });
    }
  }

  // The transpose of that, from row-major sums.
  void unfold(const T* even, const T* odd) const {
    const int64_t width = matrices_.width;
    for (int64_t term = 0; term < terms_; ++term, even += matrices_.columns, odd += matrices_.columns) {
      const int function = term < std::ssize(pairs_) ? 0 : 1;
      const RingPair pair = pairs_[term - function * pairs_.size()];
      for (const int side : {1, -1}) {
        if (side < 0 && pair.image < 0) break;
        T* const ring = matrices_.row(order_, side > 0 ? pair.ring : pair.image);
        const int mirror = side > 0 ? 1 : image_sign(legendre_.key.vector, function);
        for (int number = 0; number * width < matrices_.columns; ++number) {
          const Vector<T> of_even = broadcast<T>(mirror * source_sign(function, number));
          const Vector<T> of_odd = broadcast<T>(side * mirror * source_sign(function, number));
          T* const to = ring + source_number(function, number) * width;
          for (int64_t i = 0, at = number * width; i < width; i += kLanes<T>, at += kLanes<T>) {
            const Vector<T> earlier = function == 0 ? hn::Zero(kTag<T>) : load(to + i);
            store(hn::MulAdd(of_even, load(even + at), hn::MulAdd(of_odd, load(odd + at), earlier)), to + i);
          }
        }
      }
    }
  }

  const LegendreFunctions& legendre_;
  const OrderMatrices<T>& matrices_;
  int64_t order_;
  std::span<const RingPair> pairs_;
  int64_t terms_;  // of a sum over rings: [function][pair]
  int64_t row_stride_;
  Scratch<T> values_;  // [parity][degree][term]
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
