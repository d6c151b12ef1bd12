// The mean over a disk is a convolution with one constant function, which each channel takes by itself.
#pragma once

#include <discosphere/disco/plan.h>

namespace discosphere::detail {

struct FillSpec {
  Grid grid;
  double cutoff;

  static FillSpec from_json(std::string_view json);
  std::string to_json() const;
  bool operator==(const FillSpec& other) const;
};

struct FillPlan : Plan {
  explicit FillPlan(const FillSpec& of_spec);

  // Builds the table, and refuses one that is too large.
  void prepare() const { disk_means->prepare({1, 1, 1}, kAlgorithm); }

  int64_t pair_count() const override { return disk_means->pair_count(); }
  std::optional<Fingerprint> fingerprint() const override { return disk_means->fingerprint(); }

  // A disk without a valid point must sum to exactly 0.
  static constexpr Algorithm kAlgorithm = Algorithm::Direct;

  const FillSpec spec;
  const std::shared_ptr<const ConvPlan> disk_means;
};

}  // namespace discosphere::detail
