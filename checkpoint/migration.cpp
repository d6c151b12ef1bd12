#include <discosphere/checkpoint/migration.h>

#include <discosphere/attention/plan.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/disco/plan.h>
#include <discosphere/harmonics/plan.h>
#include <discosphere/support/interrupt.h>

#include <cmath>

namespace discosphere::detail {
namespace {

// Relative to a ring's largest function. The older conventions round the hats' knots to float32.
constexpr double kMigrationTolerance = 5e-6;

// Two tables with the same pairs of points, in rows: an output ring, or on flat grids an output point.
struct TablePair {
  using Visit = std::function<void(int64_t row, std::span<const double> old, std::span<const double> fresh)>;

  int64_t basis_size;
  const char* row_name;
  std::function<void(const Visit&)> for_each_row;  // with values as [tap][k]
};

TablePair rings_of(const Stencil& old, const Stencil& fresh) {
  return {old.basis_size, "ring", [&](const TablePair::Visit& visit) {
            for (int64_t ring = 0, first = 0; ring < old.forward.target().nlat; ++ring) {
              check_interrupt();
              const int64_t count = old.forward.ring_taps(ring) * old.basis_size;
              visit(ring, std::span(old.values).subspan(first, count),
                    std::span(fresh.values).subspan(first, count));
              first += count;
            }
          }};
}

// The table with more stored disks has the fewer symmetries, and those disks stand for all.
TablePair points_of(const FlatFilter& old, const FlatFilter& fresh) {
  return {old.basis_size(), "point", [&](const TablePair::Visit& visit) {
            const Neighborhood& first = old.neighbors(/*adjoint=*/false);
            const Neighborhood& second = fresh.neighbors(/*adjoint=*/false);
            std::vector<int32_t> sources;
            for (const Disk& disk : (first.disks.size() > second.disks.size() ? first : second).disks) {
              first.list(disk.centre, sources);
              std::vector<double> before(sources.size() * old.basis_size());
              std::vector<double> after(before.size());
              old.evaluate(/*adjoint=*/false, disk.centre, sources, before.data());
              fresh.evaluate(/*adjoint=*/false, disk.centre, sources, after.data());
              visit(disk.centre, before, after);
            }
          }};
}

// The c with old = c · fresh for each function: fitted by least squares, then verified row by row.
std::vector<double> factors_between(const TablePair& tables) {
  const size_t size = tables.basis_size;
  std::vector<double> factors(size);
  std::vector<double> squares(size);
  tables.for_each_row([&](int64_t, std::span<const double> old, std::span<const double> fresh) {
    for (size_t i = 0; i < old.size(); ++i) {
      factors[i % size] += old[i] * fresh[i];
      squares[i % size] += fresh[i] * fresh[i];
    }
  });
  const double noise = 1e-14 * std::ranges::max(squares);  // a function that the grid never meets
  for (size_t k = 0; k < size; ++k) factors[k] = squares[k] > noise ? factors[k] / squares[k] : 1;

  tables.for_each_row([&](int64_t row, std::span<const double> old, std::span<const double> fresh) {
    std::vector<double> sizes(size);
    std::vector<double> errors(size);
    for (size_t i = 0; i < old.size(); ++i) {
      sizes[i % size] += std::abs(old[i]);
      errors[i % size] += std::abs(old[i] - factors[i % size] * fresh[i]);
    }
    const auto worst = std::ranges::max_element(errors);
    require(*worst <= kMigrationTolerance * std::ranges::max(sizes),
            "the tables differ by more than one factor per basis function (function ", worst - errors.begin(),
            " on ", tables.row_name, ' ', row, " is off by ", *worst / std::ranges::max(sizes),
            "), which no weights can make up for");
  });
  return factors;
}

Migration migrate_convolution(const ConvPlan& old, Convention convention, ZeroSupport zero_support) {
  require(!old.spec.is_stored(), "its table is custom, and cannot be rebuilt from options");
  StencilOptions options = old.spec.options;
  options.convention = convention;
  options.zero_support = zero_support;
  const auto fresh = ConvPlan::of(options);
  if (old.spec.is_flat())
    return {"", fresh, factors_between(points_of(*old.flat_filter(), *fresh->flat_filter()))};
  return {"", fresh, factors_between(rings_of(*old.borrow_stencil(), *fresh->borrow_stencil()))};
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

// A transform has nothing to rescale. But the same call may build another one under another convention.
Migration migrate_transform(const std::string& name, const HarmonicPlan& plan, const LayerDescription& layer,
                            std::optional<Convention> convention) {
  if (!convention || layer.given.empty() || layer.converted) return {};
  const auto [lmax, mmax] = plan.spec.truncation;
  const Truncation given{layer.given.at("lmax"), layer.given.at("mmax")};
  if (resolve_truncation(plan.spec.grid, given, *convention) == plan.spec.truncation) return {};
  return {concat(layer_title(name), " keeps convention \"", name_of(plan.spec.convention), "\": its lmax of ",
                 lmax, " and mmax of ", mmax, " follow from that")};
}

}  // namespace

Migration prepare_migration(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> convention, std::optional<ZeroSupport> zero_support,
                            bool owns_weights) {
  if (const auto* transform = dynamic_cast<const HarmonicPlan*>(layer.plan.get()))
    return migrate_transform(name, *transform, layer, convention);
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
