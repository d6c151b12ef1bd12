#include <discosphere/attention/plan.h>

#include <discosphere/basis/flat_filter.h>
#include <discosphere/basis/limits.h>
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

[[noreturn]] void refuse_cutoff(const AttentionSpec& spec) {
  refuse("theta_cutoff ", *spec.cutoff, " leaves a point of ", spec.out_grid, " with no neighbour on ",
         spec.in_grid, "; the smallest cutoff that gives every point one is ",
         smallest_cutoff(spec.in_grid, spec.out_grid));
}

}  // namespace

AttentionSpec AttentionSpec::local(const Grid& in_grid, const Grid& out_grid, std::optional<double> cutoff,
                                   Convention convention) {
  if (!cutoff && is_flat(in_grid, out_grid))
    cutoff = (in_grid.npoints() < out_grid.npoints() ? in_grid : out_grid).node_spacing();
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
  if (is_flat()) {
    const bool needs_neighbors = cutoff && has_whole_rings(in) && has_whole_rings(out);
    if (needs_neighbors && std::ranges::count(neighbors().disks, 0, &Disk::taps) > 0) refuse_cutoff(spec);
    return;
  }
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
  if (!every_point_has_a_neighbor(*footprint)) refuse_cutoff(spec);
  count_bytes(footprint->bytes());
}

Neighborhood AttentionPlan::find_pairs(bool of_keys) const {
  const auto& [in, out, cutoff, convention] = spec;
  if (!cutoff) return whole_sphere(in, out, of_keys);
  if (data_of(in).kind == GridKind::Part) {
    const auto whole = attention_plan({whole_of(in), whole_of(out), cutoff, convention});
    return whole->neighbors(of_keys).within(of_keys ? out : in, of_keys ? in : out);
  }
  return find_neighbors({in, out, kRadiusPerCutoff * *cutoff, {}, kMaxAttentionPairs, /*counts_images=*/true},
                        of_keys);
}

const Neighborhood& AttentionPlan::neighbors(bool of_keys) const {
  return neighbors_.get(of_keys, [&] {
    Neighborhood found = find_pairs(of_keys);
    count_bytes(found.bytes());
    return found;
  });
}

const QueryPatches& AttentionPlan::query_patches(int64_t lanes) const {
  return query_patches_.get(lanes, [&] {
    QueryPatches patches =
        group_queries(neighbors(), grid_points(spec.in_grid), grid_points(spec.out_grid), lanes);
    count_bytes(patches.bytes());
    return patches;
  });
}

std::vector<double> log_areas(const Grid& keys) {
  std::vector<double> logs = keys.areas();
  const double largest = std::ranges::max(logs);
  for (double& area : logs) area = std::max(std::log(area / largest), kLogOfNoArea);
  return logs;
}

double AttentionPlan::default_scale(int64_t key_channels, int64_t heads) const {
  const int64_t width = early_scaling ? key_channels : key_channels / heads;
  return 1 / std::sqrt(static_cast<double>(width));
}

int64_t AttentionPlan::pair_count() const {
  if (is_flat() && is_local()) return neighbors().pairs();
  return footprint ? footprint->pairs() : size_of(spec.in_grid).points() * size_of(spec.out_grid).points();
}

// Every key's weight, every query's number of keys, and which keys some or all queries have.
Fingerprint AttentionPlan::flat_fingerprint() const {
  Fingerprint sums{};
  const std::vector<double> areas = spec.in_grid.areas();
  const std::vector<double> logs = log_areas(spec.in_grid);
  for (int64_t key = 0; key < std::ssize(logs); ++key)
    add_to_fingerprint(sums, hashed(hashed(0, 0), key), areas[key] > 0 ? logs[key] - 1 : 0);
  if (!is_local()) return sums;

  const NeighborView view = neighbors().view();
  const FingerprintSample sample(spec.in_grid, spec.out_grid);
  const auto hash_of = [&](int64_t query) { return hashed(hashed(sample.seed, 1), query); };
  for (int64_t query = 0; query < spec.out_grid.npoints(); ++query) {
    check_interrupt(query);
    add_to_fingerprint(sums, hash_of(query), view.disk_of(query).taps);
  }
  for (const int64_t query : sample.points) {
    check_interrupt(query);
    view.for_each_neighbor(query,
                           [&](int64_t key) { add_to_fingerprint(sums, hashed(hash_of(query), key), 1); });
  }
  return sums;
}

// Scores take the weights' logarithms, so the lightest rings count as much as any.
std::optional<Fingerprint> AttentionPlan::fingerprint() const {
  if (is_flat()) return flat_fingerprint();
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
  auto plan = plan_of_spec<AttentionPlan>(spec);
  if (plan->is_flat() && plan->is_local()) plan->neighbors();
  return plan;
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
