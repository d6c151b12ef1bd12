#include <discosphere/attention/plan.h>

#include <discosphere/basis/release_rules.h>
#include <discosphere/basis/spec_json.h>

#include <cmath>
#include <limits>

namespace discosphere::detail {
namespace {

constexpr std::string_view kKind = "attention";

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

}  // namespace

AttentionSpec AttentionSpec::local(const Grid& in_grid, const Grid& out_grid, std::optional<double> cutoff,
                                   Convention convention) {
  const Grid& coarser = out_grid.nlon() > in_grid.nlon() ? in_grid : out_grid;
  return {in_grid, out_grid, resolve_cutoff(cutoff, coarser, convention), convention};
}

AttentionSpec AttentionSpec::from_json(std::string_view json) {
  return read_spec(kKind, json, [](const Json& fields) -> AttentionSpec {
    const Grid in = grid_from_json(fields.at("in"));
    const Grid out = grid_from_json(fields.at("out"));
    const Convention convention = convention_named(fields.at("convention").get<std::string>());
    if (fields.at("cutoff").is_null()) return {in, out, std::nullopt, convention};
    return local(in, out, fields.at("cutoff").get<double>(), convention);
  });
}

std::string AttentionSpec::to_json() const {
  return write_spec(kKind, {{"in", grid_to_json(in_grid)},
                            {"out", grid_to_json(out_grid)},
                            {"cutoff", cutoff ? Json(*cutoff) : Json()},
                            {"convention", name_of(convention)}});
}

bool AttentionSpec::operator==(const AttentionSpec& other) const {
  return cutoff == other.cutoff && convention == other.convention && same_in_spec(in_grid, other.in_grid) &&
         same_in_spec(out_grid, other.out_grid);
}

AttentionPlan::AttentionPlan(const AttentionSpec& of_spec)
    : Plan(of_spec.to_json()),
      spec(of_spec),
      early_scaling(spec.cutoff && rules_of(spec.convention).early_neighborhood) {
  const auto& [in, out, cutoff, convention] = spec;
  if (!cutoff) {
    in.weights();  // computed now, and not in the first call
    return;
  }
  require(
      !early_scaling || in.nlon() == out.nlon(), "convention ", name_of(convention),
      " cannot be reproduced for neighbourhood attention from ", in.nlon(), " to ", out.nlon(),
      " longitudes: that release placed such neighbourhoods off centre. Use torch-harmonics-0.9.1 or later, "
      "and retrain the layer");
  footprint.emplace(in, out, kRadiusPerCutoff * *cutoff, std::numeric_limits<int64_t>::max());
  if (!every_point_has_a_neighbor(*footprint)) {
    refuse("theta_cutoff ", *cutoff, " leaves a point of ", out, " with no neighbour on ", in,
           "; the smallest cutoff that gives every point one is ", smallest_cutoff(in, out));
  }
  count_bytes(footprint->bytes());
}

double AttentionPlan::default_scale(int64_t key_channels, int64_t heads) const {
  const int64_t width = early_scaling ? key_channels : key_channels / heads;
  return 1 / std::sqrt(static_cast<double>(width));
}

int64_t AttentionPlan::pair_count() const {
  return footprint ? footprint->pairs() : size_of(spec.in_grid).points() * size_of(spec.out_grid).points();
}

// Scores take the weights' logarithms, so the lightest rings count as much as any.
std::optional<Fingerprint> AttentionPlan::fingerprint() const {
  std::vector<double> logs;
  for (const double weight : spec.in_grid.weights()) logs.push_back(std::log(weight / 4));
  Fingerprint sums{};
  if (footprint) {
    for_each_hashed_tap(*footprint, [&](uint64_t hash, const Arc& arc, int64_t) {
      add_to_fingerprint(sums, hash, logs[arc.source_ring]);
    });
  } else {
    for (int64_t ring = 0; ring < std::ssize(logs); ++ring)
      add_to_fingerprint(sums, hashed(0, ring), logs[ring]);
  }
  return sums;
}

std::shared_ptr<const AttentionPlan> attention_plan(const AttentionSpec& spec) {
  return plan_of_spec<AttentionPlan>(spec);
}

std::shared_ptr<const AttentionPlan> attention_plan(std::string_view json) {
  return plan_of_json<AttentionPlan>(json);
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
