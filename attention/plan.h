// Which keys each query attends to.
#pragma once

#include <discosphere/attention/query_patches.h>
#include <discosphere/basis/convention.h>
#include <discosphere/basis/plan.h>

namespace discosphere::detail {

namespace gpu {
struct AttentionTables;
}

struct AttentionSpec {
  Grid in_grid;                  // of keys and values
  Grid out_grid;                 // of queries
  std::optional<double> cutoff;  // absent for global attention
  Convention convention;

  // Fills in the default cutoff.
  static AttentionSpec local(const Grid& in_grid, const Grid& out_grid, std::optional<double> cutoff,
                             Convention convention);
  static AttentionSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const AttentionSpec& other) const;
};

struct AttentionPlan : Plan {
  // Refuses a cutoff that leaves an output point without a neighbour.
  explicit AttentionPlan(const AttentionSpec& of_spec);

  bool is_local() const { return spec.cutoff.has_value(); }
  bool is_flat() const { return detail::is_flat(spec.in_grid, spec.out_grid); }

  // Only then may a query have no key. It gets 0.
  bool allows_empty_disks() const {
    return is_local() &&
           !(has_whole_rings(whole_of(spec.in_grid)) && has_whole_rings(whole_of(spec.out_grid)));
  }

  // If a grid is flat: each query's keys, or each key's queries. Made on first use, when the points are at
  // hand.
  const Neighborhood& neighbors(bool of_keys = false) const;
  const QueryPatches& query_patches(int64_t lanes) const;

  double default_scale(int64_t key_channels, int64_t heads) const;
  int64_t pair_count() const override;
  std::optional<Fingerprint> fingerprint() const override;

  const AttentionSpec spec;
  // Before torch-harmonics 0.9.1 the default scale came from all key channels, and applied before the bias.
  const bool early_scaling;
  std::optional<Footprint> footprint;  // absent for global attention, and if a grid is flat
  Lazy<gpu::AttentionTables> gpu_tables;

 private:
  Neighborhood find_pairs(bool of_keys) const;
  Fingerprint flat_fingerprint() const;

  Memo<bool, Neighborhood> neighbors_;
  Memo<int64_t, QueryPatches> query_patches_;
};

// Finite, and held by float16. It leaves a key no weight if that has another key's score (unread_points.h).
inline constexpr double kLogOfNoArea = -1e4;

// The logarithm of each key's weight, up to a constant. The largest is 0.
std::vector<double> log_areas(const Grid& keys);

// The first also refuses too large a table on the user's points, which the second may not have yet.
std::shared_ptr<const AttentionPlan> attention_plan(const AttentionSpec& spec);
std::shared_ptr<const AttentionPlan> attention_plan(std::string_view json);

void check_attention_widths(int64_t in_channels, int64_t key_channels, int64_t out_channels, int64_t heads);
void check_scale(double scale);
void check_dropout(double dropout);

}  // namespace discosphere::detail
