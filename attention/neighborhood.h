// Which keys each query attends to.
#pragma once

#include <discosphere/basis/convention.h>
#include <discosphere/basis/footprint.h>
#include <discosphere/support/attachments.h>

#include <memory>
#include <optional>
#include <string>

namespace discosphere::detail {

struct Neighborhood {
  Grid in_grid;                        // of keys and values
  Grid out_grid;                       // of queries
  std::optional<Footprint> footprint;  // absent for global attention
  double cutoff;                       // 0 for global attention
  // Before torch-harmonics 0.9.1 the default scale came from all key channels, and applied before the bias.
  bool early_scaling;
  Convention convention;
  std::string spec;  // the options string under which operators find this

  std::unique_ptr<Attachments> attachments = std::make_unique<Attachments>();  // tables on GPUs

  size_t bytes() const { return spec.size() + (footprint ? footprint->bytes() : 0); }
  double default_scale(int64_t key_channels, int64_t heads) const;
};

// Refuses a cutoff that leaves an output point without a neighbour.
std::shared_ptr<const Neighborhood> local_neighborhood(const Grid& in_grid, const Grid& out_grid,
                                                       std::optional<double> cutoff, Convention convention);
std::shared_ptr<const Neighborhood> global_neighborhood(const Grid& in_grid, const Grid& out_grid,
                                                        Convention convention);
std::shared_ptr<const Neighborhood> shared_neighborhood(std::string_view spec);

void check_attention_widths(int64_t in_channels, int64_t key_channels, int64_t out_channels, int64_t heads);
void check_scale(double scale);
void check_dropout(double dropout);

}  // namespace discosphere::detail
