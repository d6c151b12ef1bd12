// Which keys each query attends to.
#pragma once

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

  double default_scale(int64_t key_channels, int64_t heads) const;
  int64_t pair_count() const override;
  std::optional<Fingerprint> fingerprint() const override;

  const AttentionSpec spec;
  // Before torch-harmonics 0.9.1 the default scale came from all key channels, and applied before the bias.
  const bool early_scaling;
  std::optional<Footprint> footprint;  // absent for global attention
  Lazy<gpu::AttentionTables> gpu_tables;
};

std::shared_ptr<const AttentionPlan> attention_plan(const AttentionSpec& spec);
std::shared_ptr<const AttentionPlan> attention_plan(std::string_view json);

void check_attention_widths(int64_t in_channels, int64_t key_channels, int64_t out_channels, int64_t heads);
void check_scale(double scale);
void check_dropout(double dropout);

}  // namespace discosphere::detail
