#include <discosphere/checkpoint/releases.h>

#include <discosphere/attention/plan.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/bridge/layer_record.h>
#include <discosphere/disco/plan.h>
#include <discosphere/harmonics/plan.h>
#include <discosphere/resample/interpolation.h>

#include <cmath>

namespace discosphere::detail {
namespace {

// The layer as the same constructor call makes it in another release.
LayerDescription built_under(LayerDescription layer, Convention convention) {
  const auto unless_default = [&](const char* option, auto value) {
    return std::ranges::count(layer.defaults, option) > 0 ? std::nullopt : std::optional(value);
  };
  if (const auto* plan = dynamic_cast<const InterpolationPlan*>(layer.plan.get())) {
    require(!plan->angles || convention >= Convention::TorchHarmonics_0_9_3,
            "mode \"bilinear-spherical\" had another formula before torch-harmonics 0.9.3, which discosphere "
            "does not have");
  } else if (const auto* plan = dynamic_cast<const AttentionPlan*>(layer.plan.get());
             plan && plan->is_local()) {
    const AttentionSpec& old = plan->spec;
    const auto theirs = attention_plan(
        AttentionSpec::local(old.in_grid, old.out_grid, unless_default("cutoff", *old.cutoff), convention));
    layer.plan = theirs;
    layer.numbers["scale_before_bias"] = theirs->early_scaling;
    if (std::ranges::count(layer.defaults, "scale") > 0) {
      layer.numbers["scale"] = theirs->default_scale(std::llround(layer.numbers["k_channels"]),
                                                     std::llround(layer.numbers["num_heads"]));
    }
  } else if (const auto* plan = dynamic_cast<const ConvPlan*>(layer.plan.get())) {
    const StencilOptions& old = plan->spec.options;
    if (plan->spec.is_stored()) {
      require(old.convention == convention, "its table is custom, was made under \"", name_of(old.convention),
              "\", and cannot be rebuilt to compare");
      return layer;
    }
    layer.plan = ConvPlan::of(resolve_stencil_options(
        old.in_grid, old.out_grid, old.basis, unless_default("cutoff", old.cutoff),
        unless_default("normalization", old.normalization), ZeroSupport::Legacy, convention, old.transposed));
  } else if (const auto* plan = dynamic_cast<const HarmonicPlan*>(layer.plan.get());
             plan && !layer.given.empty() && !layer.converted) {
    HarmonicSpec spec = plan->spec;
    spec.convention = convention;
    spec.truncation = resolve_truncation(spec.grid, {layer.given["lmax"], layer.given["mmax"]}, convention);
    // Further orders are only zeros.
    if (plan_of_spec<HarmonicPlan>(spec)->orders() == plan->orders())
      spec.truncation.mmax = plan->spec.truncation.mmax;
    layer.plan = plan_of_spec<HarmonicPlan>(spec);
  }
  return layer;
}

bool decided_by_rounding(const LayerDescription& layer) {
  const auto* plan = dynamic_cast<const ConvPlan*>(layer.plan.get());
  return plan != nullptr && !plan->spec.is_stored() && counts_points_on_edges(plan->spec.options);
}

std::string difference_from_release(const LayerDescription& layer, Convention release) {
  try {
    return difference_between(built_under(layer, release), layer, concat("in ", name_of(release)));
  } catch (const std::invalid_argument& error) {
    return error.what();
  }
}

}  // namespace

void check_against_releases(const std::string& name, const LayerDescription& layer,
                            std::optional<Convention> trained_with) {
  require(!decided_by_rounding(layer), layer_title(name),
          " has anisotropic hats under \"support\" or \"modal\", whose table "
          "torch-harmonics decides by rounding. Load the weights into the torch-harmonics model, then "
          "convert and save that");
  if (trained_with) {
    const std::string problem = difference_from_release(layer, *trained_with);
    require(problem.empty(), layer_title(name), " would not compute what it did in ", name_of(*trained_with),
            ": ", problem, ". Build it with that convention, and with zero_support \"legacy\"");
    return;
  }
  for (auto release = static_cast<int>(kDefaultConvention); release >= 0; --release) {
    const std::string problem = difference_from_release(layer, static_cast<Convention>(release));
    require(problem.empty(), "it does not say which release trained ", layer_title(name),
            ", and releases differ there: ", problem,
            ". Pass the release that trained it as convention, such as \"", name_of(kDefaultConvention),
            "\", to load and to the layers");
  }
}

}  // namespace discosphere::detail
