// The recurrence in the degree, in float64, with rings in the vector lanes:
//
//   ε_(l+1) · P_(l+1) = cos θ · P_l − ε_l · P_(l−1),    ε_l = √((l² − m²) / (4l² − 1)).
//
// R = P / sin θ obeys it too, and is finite at the poles for m ≥ 1. The vector functions are m · R_l and
//
//   dP_l/dθ = l · cos θ · R_l − (2l + 1) · ε_l · R_(l−1)    for m ≥ 1,
//   dP_l/dθ = −√(l (l + 1)) · sin θ · R_l of order 1        for m = 0.
#include <discosphere/harmonics/legendre.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "discosphere/harmonics/legendre_values.cpp"
#include <hwy/foreach_target.h>

#include <discosphere/simd/simd-inl.h>
#include <discosphere/support/scratch.h>

#include <cmath>

HWY_BEFORE_NAMESPACE();
namespace discosphere::detail::HWY_NAMESPACE {
namespace {

constexpr double kUnscale = 1 / kLegendreScale;

// The compiler vectorises these loops.

// Writes one degree's values, and puts those of the next in place of the one before.
template <class T>
HWY_INLINE void write_and_advance(int64_t count, const double* HWY_RESTRICT cosines,
                                  const double* HWY_RESTRICT current, double* HWY_RESTRICT other,
                                  double of_current, double of_previous, double row_factor,
                                  T* HWY_RESTRICT row) {
  for (int64_t i = 0; i < count; ++i) {
    row[i] = static_cast<T>(row_factor * current[i]);
    other[i] = of_current * cosines[i] * current[i] - of_previous * other[i];
  }
}

template <class T>
HWY_INLINE void write_slopes(int64_t count, const double* HWY_RESTRICT factors,
                             const double* HWY_RESTRICT current, const double* HWY_RESTRICT previous,
                             double of_current, double of_previous, T* HWY_RESTRICT row) {
  for (int64_t i = 0; i < count; ++i)
    row[i] = static_cast<T>(of_current * factors[i] * current[i] - of_previous * previous[i]);
}

template <class T>
void evaluate_as(const LegendreFunctions& functions, int64_t order, int64_t first_pair,
                 const LegendreRows& rows) {
  const bool vector = functions.key.vector;
  const int64_t count = std::ssize(functions.pairs) - first_pair;
  const double* const cosines = functions.cosines.data() + first_pair;
  const auto row_of = [&](int64_t degree) {
    return static_cast<T*>(rows.data) + (degree - order) % 2 * rows.parity_stride +
           (degree - order) / 2 * rows.row_stride;
  };

  const int64_t padded = round_up(count, kLanes<double>);
  const Scratch<double> values(2 * padded);
  double* current = values.data();
  double* previous = current + padded;
  std::copy_n(&functions.starts[order * std::ssize(functions.pairs) + first_pair], count, current);
  std::fill_n(previous, count, 0.0);

  const bool from_order_one = vector && order == 0;
  if (from_order_one) std::fill_n(row_of(0), 2 * count, T{0});
  const int64_t first_degree = from_order_one ? 1 : order;
  const auto m = static_cast<double>(first_degree);
  const double row_factor = vector ? static_cast<double>(order) * kUnscale : kUnscale;
  double epsilon = 0;
  for (int64_t degree = first_degree; degree < functions.key.degrees; ++degree) {
    const auto l = static_cast<double>(degree);
    T* const row = row_of(degree);
    if (from_order_one) {
      write_slopes(count, functions.sines.data() + first_pair, current, previous,
                   -std::sqrt(l * (l + 1)) * kUnscale, 0, row);
    } else if (vector) {
      write_slopes(count, cosines, current, previous, l * kUnscale, (2 * l + 1) * epsilon * kUnscale, row);
    }
    const double reciprocal = std::sqrt((2 * l + 1) * (2 * l + 3) / ((l + 1 - m) * (l + 1 + m)));
    write_and_advance(count, cosines, current, previous, reciprocal, epsilon * reciprocal, row_factor,
                      vector ? row + count : row);
    epsilon = 1 / reciprocal;
    std::swap(current, previous);
  }
}

}  // namespace

void evaluate_legendre(const LegendreFunctions& functions, int64_t order, int64_t first_pair,
                       const LegendreRows& rows) {
  if (rows.element == Element::Float64) return evaluate_as<double>(functions, order, first_pair, rows);
  evaluate_as<float>(functions, order, first_pair, rows);
}

}  // namespace discosphere::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace discosphere::detail {

HWY_EXPORT(evaluate_legendre);

void LegendreFunctions::evaluate(int64_t order, int64_t first_pair, const LegendreRows& rows) const {
  HWY_DYNAMIC_DISPATCH(evaluate_legendre)(*this, order, first_pair, rows);
}

}  // namespace discosphere::detail
#endif
