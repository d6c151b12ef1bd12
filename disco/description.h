// A convolution's parameters, and what a saved model says about it.
#pragma once

#include <discosphere/bridge/layer_description.h>
#include <discosphere/disco/plan.h>

#include <cmath>

namespace discosphere::detail {

inline LayerDescription describe_conv(const std::shared_ptr<const ConvPlan>& plan, int64_t in_channels,
                                      int64_t out_channels, int64_t groups, bool bias,
                                      std::vector<std::string> defaults) {
  const int64_t per_group = checked_mixing(in_channels, out_channels, groups).sources;
  const int64_t functions = plan->spec.options.basis.size();
  const double deviation = 1 / std::sqrt(static_cast<double>(per_group * functions));
  return {
      .plan = plan,
      .numbers = {{"in_channels", in_channels},
                  {"out_channels", out_channels},
                  {"groups", groups},
                  {"bias", bias}},
      .defaults = std::move(defaults),
      .parameters =
          {{"weight", true, {out_channels, per_group, functions}, ParameterSpec::Start::Normal, {deviation}},
           {"bias", bias, {out_channels}}},
      .rescaled = "weight"};
}

}  // namespace discosphere::detail
