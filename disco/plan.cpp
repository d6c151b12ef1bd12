#include <discosphere/disco/plan.h>

#include <discosphere/basis/basis_functions.h>

namespace discosphere::detail {

std::shared_ptr<const ConvPlan> ConvPlan::of(const StencilOptions& options) {
  const uint64_t function = definition_of(options.basis).user_id;
  if (function == 0) return plan_of_spec<ConvPlan>({options});

  // Found first by which function it is, which spares sampling it again, and then by its values, which mean
  // the same in another process.
  auto plan = find_registered<ConvPlan>([&](const ConvPlan& other) {
    return other.sampled_from_ == function && same_in_spec(other.spec.options, options);
  });
  if (plan) return plan;
  const auto plan_of_values = [&](std::span<const double> values) {
    return plan_of_spec<ConvPlan>(ConvSpec::of_stored_table(options, values, /*taken_over=*/false));
  };
  if (is_flat(options.in_grid, options.out_grid)) {
    const auto filter = std::make_shared<const FlatFilter>(options);
    plan = plan_of_values(filter->stored_values());
    plan->flat_filter_.get([&] {
      plan->count_bytes(filter->bytes());
      return std::shared_ptr(filter);
    });
  } else {
    Stencil stencil = build_stencil(options, table_executor());
    plan = plan_of_values(stencil.values);
    plan->stencil_.get([&] { return plan->counted(std::move(stencil)); });
  }
  plan->sampled_from_ = function;
  return plan;
}

std::shared_ptr<const ConvPlan> ConvPlan::of(std::string_view json, std::span<const double> stored) {
  auto plan = plan_of_json<ConvPlan>(json);
  if (!stored.empty() && plan->spec.is_flat()) plan->flat_filter(stored);
  if (!stored.empty() && !plan->spec.is_flat()) plan->stencil(stored);
  return plan;
}

std::shared_ptr<const ConvPlan> ConvPlan::taken_over(const StencilOptions& options,
                                                     std::span<const double> values) {
  auto plan = plan_of_spec<ConvPlan>(ConvSpec::of_stored_table(options, values, /*taken_over=*/true));
  plan->stencil(values);
  return plan;
}

void check_algorithm(const ConvSpec& spec, Algorithm algorithm) {
  require(!spec.is_flat() || algorithm != Algorithm::Spectral,
          R"(algorithm is "spectral", which needs two regular grids, and the layer has )",
          whole_of(spec.options.in_grid), " and ", whole_of(spec.options.out_grid),
          R"(; use "auto" or "direct")");
}

void ConvPlan::prepare(const Mixing& mixing, Algorithm algorithm) const {
  check_algorithm(spec, algorithm);
  if (spec.is_flat()) {
    flat_stencil().values<float>(/*adjoint=*/false);
  } else {
    schedule(mixing, algorithm);
  }
}

const std::shared_ptr<const FlatFilter>& ConvPlan::flat_filter(std::span<const double> stored) const {
  return flat_filter_.get([&] {
    if (data_of(spec.options.in_grid).kind == GridKind::Part) {
      ConvSpec whole = spec;
      whole.options.in_grid = whole_of(spec.options.in_grid);
      whole.options.out_grid = whole_of(spec.options.out_grid);
      return plan_of_spec<ConvPlan>(whole)->flat_filter(stored);
    }
    require(stored.empty() || spec.digest == digest_of(stored), "table has ", stored.size(),
            " values and is not the one that the spec names; pass the layer's own table, in float64");
    auto filter = std::make_shared<const FlatFilter>(spec.options, stored);
    count_bytes(filter->bytes());
    return filter;
  });
}

const FlatStencil& ConvPlan::flat_stencil() const {
  return flat_stencil_.get(
      [&] { return FlatStencil(flat_filter(), spec.options.in_grid, spec.options.out_grid, *this); });
}

Stencil ConvPlan::make_stencil(std::span<const double> stored) const {
  if (spec.window) {
    const auto whole = plan_of_spec<ConvPlan>(spec.within(std::nullopt));
    if (spec.is_stored()) return cut_stencil(whole->stencil(stored), *spec.window);
    const std::vector<double>& pooled =
        whole->pooled_magnitudes_.get([&] { return pooled_magnitudes(spec.options, table_executor()); });
    return build_window(spec.options, *spec.window, pooled, table_executor());
  }
  if (!spec.is_stored()) return build_stencil(spec.options, table_executor());
  Stencil stencil = empty_stencil(spec.footprint(), spec.options.basis.size());
  const int64_t expected = stencil.forward.taps() * stencil.basis_size;
  require(std::ssize(stored) == expected && spec.digest == digest_of(stored), "table has ", stored.size(),
          " values and is not the one, of ", expected,
          " values, that the spec names; pass the layer's own table, in float64");
  stencil.values.assign(stored.begin(), stored.end());
  return stencil;
}

Stencil ConvPlan::counted(Stencil stencil) const {
  count_bytes(stencil.bytes());
  return stencil;
}

const Stencil& ConvPlan::stencil(std::span<const double> stored) const {
  return stencil_.get([&] { return counted(make_stencil(stored)); });
}

std::shared_ptr<const Stencil> ConvPlan::borrow_stencil() const {
  const Stencil* const kept = stencil_.find();
  if (kept == nullptr) return std::make_shared<const Stencil>(make_stencil({}));
  return {kept, [](const Stencil*) {}};
}

const Symmetry& ConvPlan::symmetry() const {
  return symmetry_.get([&] { return find_symmetry(stencil()); });
}

double ConvPlan::nonzero_share() const {
  return nonzero_share_.get([&] {
    const auto& values = stencil().values;
    const auto zeros = static_cast<double>(std::ranges::count(values, 0.0));
    return 1 - zeros / std::max(static_cast<double>(values.size()), 1.0);
  });
}

const std::vector<ReducedRing>& ConvPlan::reduced_rings(bool adjoint, bool keep_signs) const {
  return reduced_rings_.get({adjoint, keep_signs}, [&] {
    std::vector<ReducedRing> rings = reduce_rings(stencil(), adjoint, keep_signs);
    for (const ReducedRing& ring : rings)
      count_bytes((ring.values.size() + ring.shares.size()) * sizeof(double));
    return rings;
  });
}

const Schedule& ConvPlan::schedule(const Mixing& mixing, Algorithm algorithm, bool mixes_in_bfloat16) const {
  return schedules_.get({mixing, algorithm, mixes_in_bfloat16}, [&] {
    return make_schedule(*this, mixing, algorithm, processors_costs(mixes_in_bfloat16));
  });
}

int64_t ConvPlan::pair_count() const {
  if (spec.is_flat()) return flat_stencil().neighbors(/*adjoint=*/false).pairs();
  const Footprint whole = spec.footprint();
  return (spec.window ? whole.within(*spec.window) : whole).pairs();
}

std::optional<Fingerprint> ConvPlan::fingerprint() const {
  return fingerprint_.get([&] {
    if (spec.is_flat()) return flat_filter()->fingerprint();
    const auto table = borrow_stencil();
    Fingerprint sums{};
    for_each_hashed_tap(table->forward, [&](uint64_t hash, const Arc&, int64_t tap) {
      for (int64_t k = 0; k < table->basis_size; ++k)
        add_to_fingerprint(sums, hashed(hash, k), table->values[tap * table->basis_size + k]);
    });
    return sums;
  });
}

std::span<const double> ConvPlan::stored_values() const {
  if (!spec.is_stored()) return {};
  return spec.is_flat() ? flat_filter()->stored_values() : stencil().values;
}

std::shared_ptr<const Plan> ConvPlan::with_saved_table(std::string_view json,
                                                       std::span<const double> values) const {
  return of(json, values);
}

}  // namespace discosphere::detail
