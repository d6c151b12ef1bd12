#include <discosphere/attention/neighborhood.h>

#include <discosphere/basis/release_rules.h>
#include <discosphere/basis/spec.h>
#include <discosphere/support/cache.h>
#include <discosphere/support/interrupt.h>

#include <cmath>
#include <limits>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "attention";

std::string spec_of(const Grid& in_grid, const Grid& out_grid, const Json& cutoff, Convention convention) {
  return write_spec(kKind, {{"in", grid_to_json(in_grid)},
                            {"out", grid_to_json(out_grid)},
                            {"cutoff", cutoff},
                            {"convention", name_of(convention)}});
}

bool every_point_has_a_neighbor(const Footprint& footprint) {
  for (int64_t ring = 0; ring < footprint.target().nlat; ++ring) {
    for (int64_t phase = 0; phase < footprint.phases(); ++phase) {
      check_interrupt(phase);
      const auto reaches = [&](const Arc& arc) { return footprint.run(arc, phase).length > 0; };
      if (std::ranges::none_of(footprint.arcs(ring), reaches)) return false;
    }
  }
  return true;
}

Neighborhood neighborhood_from(const Json& fields, std::string_view spec) {
  const Grid in = grid_from_json(fields.at("in"));
  const Grid out = grid_from_json(fields.at("out"));
  const Convention convention = convention_named(fields.at("convention").get<std::string>());
  if (fields.at("cutoff").is_null()) {
    in.weights();  // computed now, and not in the first call
    return {in, out, std::nullopt, 0, false, convention, std::string(spec)};
  }

  const bool early = rules_of(convention).early_neighborhood;
  require(
      !early || in.nlon() == out.nlon(), "convention ", name_of(convention),
      " cannot be reproduced for neighbourhood attention from ", in.nlon(), " to ", out.nlon(),
      " longitudes: that release placed such neighbourhoods off centre. Use torch-harmonics-0.9.1 or later, "
      "and retrain the layer");
  const double cutoff = resolve_cutoff(fields.at("cutoff").get<double>(), out, convention);
  Footprint footprint(in, out, kRadiusPerCutoff * cutoff, std::numeric_limits<int64_t>::max());
  if (!every_point_has_a_neighbor(footprint)) {
    refuse("theta_cutoff ", cutoff, " leaves a point of ", out, " with no neighbour on ", in,
           "; the smallest cutoff that gives every point one is ", smallest_cutoff(in, out));
  }
  return {in, out, std::move(footprint), cutoff, early, convention, std::string(spec)};
}

}  // namespace

double Neighborhood::default_scale(int64_t key_channels, int64_t heads) const {
  const int64_t width = early_scaling ? key_channels : key_channels / heads;
  return 1 / std::sqrt(static_cast<double>(width));
}

std::shared_ptr<const Neighborhood> local_neighborhood(const Grid& in_grid, const Grid& out_grid,
                                                       std::optional<double> cutoff, Convention convention) {
  const Grid& coarser = out_grid.nlon() > in_grid.nlon() ? in_grid : out_grid;
  return shared_neighborhood(
      spec_of(in_grid, out_grid, resolve_cutoff(cutoff, coarser, convention), convention));
}

std::shared_ptr<const Neighborhood> global_neighborhood(const Grid& in_grid, const Grid& out_grid,
                                                        Convention convention) {
  return shared_neighborhood(spec_of(in_grid, out_grid, nullptr, convention));
}

std::shared_ptr<const Neighborhood> shared_neighborhood(std::string_view spec) {
  static Cache<Neighborhood> cache;
  return cache.get(spec, [&] {
    return read_spec(kKind, spec, [&](const Json& fields) {
      return std::make_shared<const Neighborhood>(neighborhood_from(fields, spec));
    });
  });
}

void check_attention_widths(int64_t in_channels, int64_t key_channels, int64_t out_channels, int64_t heads) {
  require(in_channels >= 1 && key_channels >= 1 && out_channels >= 1,
          "in_channels, k_channels and out_channels are ", in_channels, ", ", key_channels, " and ",
          out_channels, "; expected at least 1 of each");
  require(heads >= 1 && key_channels % heads == 0 && out_channels % heads == 0, "num_heads is ", heads,
          "; expected a positive divisor of both k_channels (", key_channels, ") and out_channels (",
          out_channels, ")");
}

void check_scale(double scale) {
  require(std::isfinite(scale), "scale is ", scale, "; expected a finite number");
}

void check_dropout(double dropout) {
  require(dropout >= 0 && dropout <= 1, "drop_rate is ", dropout, "; expected a probability from 0 to 1");
}

}  // namespace discosphere::detail
