// The step between one degree's row in each order's matrix and the tensor of coefficients.
#if defined(DISCOSPHERE_HARMONICS_DEGREE_STEP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef DISCOSPHERE_HARMONICS_DEGREE_STEP_INL_H
#undef DISCOSPHERE_HARMONICS_DEGREE_STEP_INL_H
#else
#define DISCOSPHERE_HARMONICS_DEGREE_STEP_INL_H
#endif

#include <discosphere/harmonics/cpu/order_matrices-inl.h>
#include <discosphere/support/scratch.h>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {

template <class T>
class DegreeStep {
 public:
  DegreeStep(const HarmonicPlan& plan, const OrderMatrices<T>& matrices, int64_t degree, int64_t component)
      : matrices_(matrices),
        degree_(degree),
        component_(component),
        row_(component * plan.degrees() + degree),
        orders_(std::min(degree + 1, plan.orders())),
        factor_(static_cast<T>(plan.degree_factor(degree))) {}

  // Also writes the zeros of the orders that the degree lacks.
  void to_coefficients(const Field& coefficients) const {
    if (coefficients.in_planes) return to_planes(coefficients);
    for_each_vector(coefficients, [&](const T* from, T* to, int64_t count) HWY_ATTR {
      T partial[2 * kLanes<T>];
      hn::StoreInterleaved2(scaled(from), scaled(from + matrices_.width), kTag<T>,
                            count == kLanes<T> ? to : partial);
      if (count < kLanes<T>) std::copy_n(partial, 2 * count, to);
    });
    for (int64_t sample = 0; sample < matrices_.samples.size(); ++sample) {
      for (int64_t order = orders_; order < coefficients.nlon; ++order)
        std::fill_n(numbers_at(coefficients, sample, order), 2 * matrices_.channels.size(), T{0});
    }
  }

  // Never reads those orders.
  void from_coefficients(const ConstField& coefficients) const {
    if (coefficients.in_planes) return from_planes(coefficients);
    for_each_vector(coefficients, [&](T* to, const T* from, int64_t count) HWY_ATTR {
      T partial[2 * kLanes<T>];
      if (count < kLanes<T>) std::fill(std::copy_n(from, 2 * count, partial), std::end(partial), T{0});
      Vector<T> re;
      Vector<T> im;
      hn::LoadInterleaved2(kTag<T>, count == kLanes<T> ? from : partial, re, im);
      store(hn::Mul(broadcast(factor_), re), to);
      store(hn::Mul(broadcast(factor_), im), to + matrices_.width);
    });
  }

 private:
  HWY_INLINE Vector<T> scaled(const T* from) const { return hn::Mul(broadcast(factor_), load(from)); }

  T* matrix_row(int64_t order) const {
    // A matrix starts at the degree of its order, so a later one has this degree in an earlier row.
    matrices_.prefetch_ahead(order, degree_ - order - OrderMatrices<T>::kOrdersAhead, component_);
    return matrices_.row(order, degree_ - order, component_);
  }

  // Field::at takes each entry for one real number, so a complex entry lies twice as far from the start.
  template <class Byte>
  auto* numbers_at(const BasicField<Byte>& coefficients, int64_t sample, int64_t order,
                   int64_t channel = 0) const {
    Byte* const at =
        coefficients.at(matrices_.samples.begin + sample, row_, order, matrices_.channels.begin + channel);
    return reinterpret_cast<std::conditional_t<std::is_const_v<Byte>, const T, T>*>(at +
                                                                                    (at - coefficients.data));
  }

  // Calls visit(a vector's real parts in a matrix, its complex numbers in the tensor, how many there are).
  template <class AnyField, class Visit>
  HWY_INLINE void for_each_vector(const AnyField& coefficients, const Visit& visit) const {
    const int64_t channels = matrices_.channels.size();
    for (int64_t order = 0; order < orders_; ++order) {
      T* row = matrix_row(order);
      for (int64_t sample = 0; sample < matrices_.samples.size(); ++sample) {
        auto* const numbers = numbers_at(coefficients, sample, order);
        for (int64_t c = 0; c < channels; c += kLanes<T>, row += kLanes<T>)
          visit(row, numbers + 2 * c, std::min(kLanes<T>, channels - c));
      }
    }
  }

  // In a plane, real and imaginary parts alternate like the points of a ring twice as long.
  void to_planes(const Field& coefficients) const {
    const int64_t width = matrices_.width;
    const Scratch<T> parts(2 * orders_ * width);
    for (int64_t order = 0; order < orders_; ++order)
      copy_scaled(matrix_row(order), &parts[2 * order * width]);
    for (int64_t sample = 0; sample < matrices_.samples.size(); ++sample) {
      write_planes<T, PlainCodec<T>>(
          numbers_at(coefficients, sample, 0), 2 * coefficients.nlat * coefficients.nlon, 2 * orders_,
          matrices_.channels.size(), {&parts[sample * matrices_.sample_width], width}, nullptr);
      for (int64_t c = 0; c < matrices_.channels.size(); ++c)
        std::fill_n(numbers_at(coefficients, sample, orders_, c), 2 * (coefficients.nlon - orders_), T{0});
    }
  }

  void from_planes(const ConstField& coefficients) const {
    const int64_t width = matrices_.width;
    const Scratch<T> parts(2 * orders_ * width);
    for (int64_t sample = 0; sample < matrices_.samples.size(); ++sample) {
      read_planes<T, PlainCodec<T>>(
          numbers_at(coefficients, sample, 0), 2 * coefficients.nlat * coefficients.nlon, 2 * orders_,
          matrices_.channels.size(), {&parts[sample * matrices_.sample_width], width});
    }
    for (int64_t order = 0; order < orders_; ++order)
      copy_scaled(&parts[2 * order * width], matrix_row(order));
  }

  HWY_INLINE void copy_scaled(const T* from, T* to) const {
    for (int64_t i = 0; i < 2 * matrices_.width; i += kLanes<T>) store(scaled(from + i), to + i);
  }

  const OrderMatrices<T>& matrices_;
  int64_t degree_;
  int64_t component_;
  int64_t row_;  // of the tensor
  int64_t orders_;
  T factor_;
};

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
