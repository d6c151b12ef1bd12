#include <discosphere/harmonics/plan.h>

#include <discosphere/basis/limits.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <numbers>

namespace discosphere::detail {

HarmonicPlan::HarmonicPlan(const HarmonicSpec& of_spec) : Plan(of_spec.to_json()), spec(of_spec) {
  spec.check();
}

int64_t HarmonicPlan::orders() const {
  return std::min(
      {degrees(), spec.truncation.mmax, spec.grid.is_regular() ? spec.grid.nlon() / 2 + 1 : degrees()});
}

const RingLayout& HarmonicPlan::layout() const {
  return layout_.get([&] {
    RingLayout layout = ring_layout(spec.grid);
    count_bytes(layout.rings.size() * sizeof(RingLayout::Ring) + layout.order.size() * sizeof(int32_t));
    return layout;
  });
}

const LegendreFunctions& HarmonicPlan::legendre() const {
  return *legendre_.get([&] {
    LegendreFunctions::Key key{{}, degrees(), orders(), spec.vector};
    for (const RingLayout::Ring& ring : layout().rings) key.colatitudes.push_back(ring.colatitude);
    auto functions = find_or_build<LegendreFunctions>(
        [&](const LegendreFunctions& other) { return other.key == key; }, key);
    count_bytes(functions->starts.size() * sizeof(double));
    return functions;
  });
}

double HarmonicPlan::degree_factor(int64_t degree) const {
  const auto l = static_cast<double>(degree);
  const double norm =
      spec.norm == HarmonicNorm::Ortho
          ? 1
          : std::sqrt(4 * std::numbers::pi / (spec.norm == HarmonicNorm::Schmidt ? 2 * l + 1 : 1));
  if (spec.inverse) return 1 / norm;
  // The gradient of Y_lm has the squared norm l (l + 1).
  return spec.vector && degree > 0 ? norm / (l * (l + 1)) : norm;
}

double HarmonicPlan::order_factor(int64_t order) const { return spec.csphase && order % 2 == 1 ? -1 : 1; }

std::vector<std::complex<double>> HarmonicPlan::mode_factors(const RingLayout::Ring& ring,
                                                             int64_t count) const {
  const std::complex<double> step = std::polar(1.0, -ring.first_longitude);
  std::complex<double> phase = 1;
  std::vector<std::complex<double>> factors(count);
  for (int64_t order = 0; order < count; ++order, phase *= step) {
    const bool is_own_negative = order == 0 || (spec.grid.is_regular() && 2 * order == ring.count);
    const double multiplicity = is_own_negative ? 1 : 2;
    factors[order] = phase * (order_factor(order) * (spec.inverse ? multiplicity : ring.area));
  }
  return factors;
}

std::vector<double> HarmonicPlan::dense_table() const {
  const int64_t nlat = spec.grid.nlat();
  const auto [lmax, mmax] = spec.truncation;
  const int64_t size = spec.components() * mmax * lmax * nlat;
  require(size <= kMaxTableValues, "the whole table would have ", size, " values; at most ", kMaxTableValues,
          " can be listed, so choose a smaller lmax");
  std::vector<double> table = zeros_interruptibly(size);
  // One ring at a time has no image to look after.
  for (int64_t i = 0; i < nlat; ++i) {
    check_interrupt();
    const RingLayout::Ring& ring = layout().rings[data_of(spec.grid).south_first ? nlat - 1 - i : i];
    const LegendreFunctions functions({{ring.colatitude}, lmax, std::min(lmax, mmax), spec.vector});
    const double weight = spec.inverse ? 1 : ring.area * static_cast<double>(ring.count);
    std::vector<double> values(2 * lmax);  // [degree − order][function]
    for (int64_t m = 0; m < functions.key.orders; ++m) {
      functions.evaluate(
          m, /*first_pair=*/0,
          {.data = values.data(), .element = Element::Float64, .parity_stride = 2, .row_stride = 4});
      for (int64_t l = m; l < lmax; ++l) {
        for (int64_t function = 0; function < functions.functions(); ++function) {
          const double sign = function == 1 && !spec.inverse ? -order_factor(m) : order_factor(m);
          table[((function * mmax + m) * lmax + l) * nlat + i] =
              sign * weight * degree_factor(l) * values[2 * (l - m) + function];
        }
      }
    }
  }
  return table;
}

int64_t HarmonicPlan::pair_count() const {
  return (orders() * degrees() - orders() * (orders() - 1) / 2) * spec.grid.nlat();
}

}  // namespace discosphere::detail
