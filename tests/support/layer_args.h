// Options from torch-harmonics' constructor arguments, as the recorded cases and the workloads hold them.
#pragma once

#include <discosphere/discosphere.h>

#include <nlohmann/json.hpp>

namespace support {

namespace ds = discosphere;
using Json = nlohmann::json;

inline bool has(const Json& args, const std::string& key) {
  return args.contains(key) && !args[key].is_null();
}

// `side` is "in" or "out".
inline ds::Grid grid_of(const Json& args, const std::string& side) {
  const Json shape =
      has(args, side + "_shape") ? args[side + "_shape"] : Json{args["nlat_" + side], args["nlon_" + side]};
  return ds::Grid::named(args.value("grid_" + side, "equiangular"), shape[0], shape[1]);
}

inline ds::DiscoConvOptions conv_options(const Json& args) {
  const Json shape =
      args["kernel_shape"].is_array() ? args["kernel_shape"] : Json::array({args["kernel_shape"]});
  ds::DiscoConvOptions options(args["in_channels"], args["out_channels"], grid_of(args, "in"),
                               grid_of(args, "out"));
  options.basis(ds::FilterBasis::named(args.value("basis_type", "piecewise linear"), shape))
      .groups(args.value("groups", 1))
      .bias(args.value("bias", true));
  if (has(args, "theta_cutoff")) options.cutoff(args["theta_cutoff"].get<double>());
  options.zero_support(ds::zero_support_named(args.value("zero_support", "legacy")))
      .convention(ds::convention_named(args.value("convention", "torch-harmonics-0.9.3")));
  if (has(args, "basis_norm_mode")) {
    options.normalization(ds::normalization_named(args["basis_norm_mode"].get<std::string>()));
  }
  return options;
}

inline ds::AttentionOptions attention_options(const Json& args) {
  ds::AttentionOptions options(args["in_channels"], grid_of(args, "in"), grid_of(args, "out"));
  options.num_heads(args.value("num_heads", 1))
      .qk_norm(args.value("use_qknorm", false))
      .bias(args.value("bias", true));
  if (has(args, "k_channels")) options.k_channels(args["k_channels"].get<int64_t>());
  if (has(args, "out_channels")) options.out_channels(args["out_channels"].get<int64_t>());
  if (has(args, "scale")) options.scale(args["scale"].get<double>());
  if (has(args, "theta_cutoff")) options.cutoff(args["theta_cutoff"].get<double>());
  return options;
}

}  // namespace support
