// What a saved model says about the layers of this folder.
#pragma once

#include <discosphere/bridge/layer_description.h>
#include <discosphere/harmonics/plan.h>
#include <discosphere/support/require.h>

namespace discosphere::detail {

inline LayerDescription describe_transform(const std::shared_ptr<const HarmonicPlan>& plan,
                                           Truncation given) {
  return {.plan = plan, .given = {{"lmax", given.lmax}, {"mmax", given.mmax}}};
}

// Its transforms are submodules, with records of their own. The plan is that of the first.
inline LayerDescription describe_spectral_conv(const std::shared_ptr<const HarmonicPlan>& plan,
                                               int64_t in_channels, int64_t out_channels, int64_t groups,
                                               bool bias) {
  return {.plan = plan,
          .numbers = {{"in_channels", in_channels},
                      {"out_channels", out_channels},
                      {"num_groups", groups},
                      {"bias", bias}}};
}

inline void check_spectral_groups(int64_t in_channels, int64_t out_channels, int64_t groups) {
  require(groups >= 1, "num_groups is ", groups, "; expected at least 1");
  for (const auto& [name, count] : {std::pair{"in_channels", in_channels}, {"out_channels", out_channels}}) {
    require(count >= 1 && count % groups == 0, name, " is ", count,
            "; expected a positive multiple of num_groups, which is ", groups);
  }
}

}  // namespace discosphere::detail
