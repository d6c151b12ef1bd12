#include <discosphere/checkpoint/takeover.h>

#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

#include <algorithm>
#include <cmath>

namespace discosphere::detail {

std::optional<std::vector<double>> values_on_taps(const StencilOptions& options, const ForeignTable& table) {
  const int64_t size = options.basis.size();
  const Stencil stencil =
      empty_stencil(table_footprint(options.in_grid, options.out_grid, options.cutoff, size), size);
  const Footprint& footprint = stencil.footprint(options.transposed);
  require(footprint.phases() == 1, "one of its longitude counts does not divide the other");
  const size_t count = table.values.size();
  require(table.functions.size() == count && table.rows.size() == count && table.columns.size() == count,
          "the parts of its table differ in length");

  const auto index = [](double value, int64_t limit) {
    if (std::isnan(value) || value < 0 || value >= static_cast<double>(limit))
      refuse("its table holds the index ", value, "; expected 0 to ", limit - 1);
    return static_cast<int64_t>(value);
  };
  const int64_t nlon = footprint.source().nlon;
  std::vector<double> values = zeros_interruptibly(footprint.taps() * size);
  for (size_t i = 0; i < count; ++i) {
    check_interrupt(static_cast<int64_t>(i));
    if (table.values[i] == 0) continue;
    const int64_t column = index(table.columns[i], footprint.source().points());
    const std::span<const Arc> arcs = footprint.arcs(index(table.rows[i], footprint.target().nlat));
    const auto arc = std::ranges::lower_bound(arcs, column / nlon, {}, &Arc::source_ring);
    if (arc == arcs.end() || arc->source_ring != column / nlon) return std::nullopt;
    const int64_t along = wrap(column - arc->first, nlon);
    if (along >= arc->length) return std::nullopt;
    values[(arc->tap + along * footprint.tap_step()) * size + index(table.functions[i], size)] +=
        table.values[i];
  }
  return values;
}

bool rebuilds(const StencilOptions& options, std::span<const double> values, const Executor& executor) {
  constexpr double kTolerance = 1e-6;  // of each ring's sum of magnitudes
  const Stencil stencil = build_stencil(options, executor);
  if (stencil.values.size() != values.size()) return false;
  int64_t i = 0;
  for (int64_t ring = 0; ring < stencil.forward.target().nlat; ++ring) {
    check_interrupt();
    double error = 0;
    double magnitude = 0;
    for (const int64_t end = i + stencil.forward.ring_taps(ring) * stencil.basis_size; i < end; ++i) {
      error += std::abs(values[i] - stencil.values[i]);
      magnitude += std::abs(values[i]);
    }
    if (!(error <= kTolerance * magnitude)) return false;
  }
  return true;
}

}  // namespace discosphere::detail
