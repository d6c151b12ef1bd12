#include <discosphere/checkpoint/migration.h>

#include <discosphere/attention/plan.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/disco/plan.h>
#include <discosphere/support/interrupt.h>

#include <cmath>

namespace discosphere::detail {
namespace {

// Relative to a ring's largest function. The older conventions round the hats' knots to float32.
constexpr double kMigrationTolerance = 5e-6;

// Σ visit(old value, new value, k) over a ring's taps, for each function k.
template <class Visit>
std::vector<double> ring_sums(const Stencil& old, const Stencil& fresh, Range rings, const Visit& visit) {
  std::vector<double> sums(old.basis_size);
  for (int64_t ring = rings.begin; ring < rings.end; ++ring) {
    for (const Arc& arc : old.forward.arcs(ring)) {
      check_interrupt();
      for (int64_t i = arc.tap * old.basis_size; i < (arc.tap + arc.length) * old.basis_size; ++i) {
        sums[i % old.basis_size] += visit(old.values[i], fresh.values[i], i % old.basis_size);
      }
    }
  }
  return sums;
}

// The c with old = c · fresh for each function: fitted by least squares, then verified ring by ring. The
// tables have the same footprint.
std::vector<double> factors_between(const Stencil& old, const Stencil& fresh) {
  const Range all{0, old.forward.target().nlat};
  std::vector<double> factors = ring_sums(old, fresh, all, [](double a, double b, int64_t) { return a * b; });
  const auto squares = ring_sums(old, fresh, all, [](double, double b, int64_t) { return b * b; });
  const double noise = 1e-14 * std::ranges::max(squares);  // a function that the grid never meets
  for (size_t k = 0; k < factors.size(); ++k) factors[k] = squares[k] > noise ? factors[k] / squares[k] : 1;

  for (int64_t ring = 0; ring < all.end; ++ring) {
    const auto sizes =
        ring_sums(old, fresh, {ring, ring + 1}, [](double a, double, int64_t) { return std::abs(a); });
    const auto errors = ring_sums(old, fresh, {ring, ring + 1}, [&](double a, double b, int64_t k) {
      return std::abs(a - factors[k] * b);
    });
    const auto worst = std::ranges::max_element(errors);
    require(*worst <= kMigrationTolerance * std::ranges::max(sizes),
            "the tables differ by more than one factor per basis function (function ", worst - errors.begin(),
            " on ring ", ring, " is off by ", *worst / std::ranges::max(sizes),
            "), which no weights can make up for");
  }
  return factors;
}

Migration migrate_convolution(const ConvPlan& old, Convention convention, ZeroSupport zero_support) {
  require(!old.spec.is_stored(), "its table is custom, and cannot be rebuilt from options");
  StencilOptions options = old.spec.options;
  options.convention = convention;
  options.zero_support = zero_support;
  const auto fresh = ConvPlan::of(options);
  return {"", fresh, factors_between(*old.borrow_stencil(), *fresh->borrow_stencil())};
}

// W(s·x) + b = s·(Wx + b/s)
Migration migrate_attention(const AttentionPlan& old, const LayerDescription& layer, Convention convention) {
  const auto fresh = attention_plan({old.spec.in_grid, old.spec.out_grid, old.spec.cutoff, convention});
  if (fresh->early_scaling == old.early_scaling) return {"", fresh, {1}};
  require(layer.numbers.contains("scale") && layer.numbers.at("scale") != 0 &&
              layer.numbers.at("use_qknorm") == 0,
          "the conventions scale the query at different points, which a bias makes up for only with one "
          "fixed, non-zero scale and no QK normalisation");
  const double scale = layer.numbers.at("scale");
  return {"", fresh, {old.early_scaling ? 1 / scale : scale}};
}

}  // namespace

Migration prepare_migration(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> convention, std::optional<ZeroSupport> zero_support,
                            bool owns_weights) {
  const auto* conv = dynamic_cast<const ConvPlan*>(layer.plan.get());
  const auto* attention = dynamic_cast<const AttentionPlan*>(layer.plan.get());
  if (!conv && !attention) return {};
  const Convention old_convention = conv ? conv->spec.options.convention : attention->spec.convention;
  const ZeroSupport old_support = conv ? conv->spec.options.zero_support : ZeroSupport::Legacy;
  const Convention new_convention = convention.value_or(old_convention);
  const ZeroSupport new_support = conv ? zero_support.value_or(old_support) : old_support;
  if (new_convention == old_convention && new_support == old_support) return {};
  try {
    Migration migration = conv ? migrate_convolution(*conv, new_convention, new_support)
                               : migrate_attention(*attention, layer, new_convention);
    require(owns_weights || std::ranges::all_of(migration.factors, [](double factor) { return factor == 1; }),
            "its weights need rescaling, and are shared with another layer or computed from others");
    return migration;
  } catch (const std::invalid_argument& error) {
    return {concat(layer_title(name), " keeps convention \"", name_of(old_convention), '"',
                   conv ? concat(" and zero_support \"", name_of(old_support), '"') : "", ": ",
                   error.what())};
  }
}

}  // namespace discosphere::detail
