#include "gpu_candidates.h"

#include <discosphere/attention/cuda/planner.h>
#include <discosphere/bridge/tensors.h>
#include <discosphere/disco/cuda/planner.h>

namespace gpu_bench {
namespace {

using gpu::DirectForm;
using gpu::GradientSums;

bool is_convolution(const Json& entry) {
  return entry["layer"].get<std::string>().starts_with("DiscreteContinuousConv");
}

bool is_transposed(const Json& entry) { return entry["layer"] == "DiscreteContinuousConvTransposeS2"; }

gpu::Choices with_fused_kernels() {
  gpu::Choices choices;
  choices.fused_kernels = true;
  return choices;
}

void add_each_way_to_sum(const std::string& name, gpu::Choices choices, std::vector<Candidate>& list) {
  for (const auto& [way, sums] : {std::pair{"vector atomics", GradientSums::VectorAtomics},
                                  {"scalar atomics", GradientSums::ScalarAtomics},
                                  {"gather", GradientSums::Gather}}) {
    choices.sums = sums;
    list.push_back({name + ", " + way, choices});
  }
}

void add_direct_candidates(bool all_rings, std::vector<Candidate>& list) {
  const std::string rings = all_rings ? "all direct, " : "direct ";
  gpu::Choices choices = with_fused_kernels();
  if (all_rings) choices.spectral_share = 0;
  for (const auto& [name, form] : {std::pair{"fused", DirectForm::Fused}, {"folded", DirectForm::Folded}}) {
    choices.direct_form = form;
    list.push_back({rings + name, choices});
  }
  choices.direct_form = DirectForm::Separate;
  add_each_way_to_sum(rings + "separate", choices, list);
}

void add_spectral_candidates(bool all_rings, std::vector<Candidate>& list) {
  gpu::Choices choices = with_fused_kernels();
  if (all_rings) choices.spectral_share = 1;
  for (const bool on_input : {false, true}) {
    for (const auto& [kernels, own_fft, fused_modes] : {std::tuple{"own FFT", true, true},
                                                        {"library FFT", false, true},
                                                        {"own FFT, unfused", true, false}}) {
      choices.mixes_on_input = on_input;
      choices.own_fft = own_fft;
      choices.fused_modes = fused_modes;
      list.push_back({c10::str(all_rings ? "all spectral, " : "spectral ",
                               on_input ? "mix first, " : "mix last, ", kernels),
                      choices});
    }
  }
}

// The planner's own words do not tell the two kinds of atomics apart.
std::string with_atomics_named(const std::string& description, bool scatters, const gpu::Gpu& card) {
  return scatters && !card.allow_vector_atomics() ? description + " (scalar atomics)" : description;
}

BareLayer bare_convolution(const Json& entry, const at::TensorOptions& tensors, ds::detail::Element element) {
  const ds::DiscoConvOptions options = support::conv_options(entry["args"]);
  const bool transposed = is_transposed(entry);
  const ds::detail::Mixing mixing =
      ds::detail::checked_mixing(options.in_channels(), options.out_channels(), options.groups());
  const auto plan = conv_plan_of(entry);
  const auto random_arguments = [=] {
    const Tensor weight =
        torch::randn({options.out_channels(), mixing.sources, options.basis().size()}, tensors);
    return std::vector{random_field(1, options.in_channels(), options.in_grid(), tensors),
                       weight / std::sqrt(weight[0].numel())};
  };
  const auto forward = [=](const std::vector<Tensor>& arguments) {
    return (transposed ? ds::disco_conv_transpose : ds::disco_conv)(arguments[0], arguments[1], {}, options);
  };
  return {random_arguments, forward, [=](const gpu::Gpu& card) {
            const gpu::GpuPlan& found =
                gpu::plan_convolution(card, *plan, mixing, ds::Algorithm::Auto, element);
            return Planned{with_atomics_named(describe(found), found.backward.scatters, card),
                           found.forward_work, found.backward_work};
          }};
}

BareLayer bare_attention(const Json& entry, const at::TensorOptions& tensors, ds::detail::Element element) {
  const ds::AttentionOptions layer = support::attention_options(entry["args"]);
  const auto options = ds::AttentionFuncOptions(layer.in_grid(), layer.out_grid())
                           .num_heads(layer.num_heads())
                           .cutoff(layer.cutoff());
  const int64_t heads = layer.num_heads();
  const int64_t keys = layer.k_channels().value_or(layer.in_channels());
  const int64_t values = layer.out_channels().value_or(layer.in_channels());
  ds::detail::check_attention_widths(keys, keys, values, heads);
  const auto plan = ds::detail::attention_plan(ds::detail::AttentionSpec::local(
      layer.in_grid(), layer.out_grid(), layer.cutoff(), ds::kDefaultConvention));
  const auto random_arguments = [=] {
    return std::vector{random_field(1, keys, options.out_grid(), tensors),
                       random_field(1, keys, options.in_grid(), tensors),
                       random_field(1, values, options.in_grid(), tensors)};
  };
  const auto forward = [=](const std::vector<Tensor>& arguments) {
    return ds::neighborhood_attention(arguments[0], arguments[1], arguments[2], options);
  };
  return {random_arguments, forward, [=](const gpu::Gpu& card) {
            const gpu::AttentionKernels found =
                gpu::plan_attention(card, *plan, {heads, keys / heads, values / heads}, element);
            return Planned{with_atomics_named(describe(found), found.scatters, card), found.forward_work,
                           found.backward_work};
          }};
}

}  // namespace

std::vector<Candidate> candidates_for(const Json& entry) {
  std::vector<Candidate> list{{"default kernels", {}}, {"planner's pick", with_fused_kernels()}};
  if (is_convolution(entry)) {
    for (const bool all_rings : {true, false}) {
      add_direct_candidates(all_rings, list);
      add_spectral_candidates(all_rings, list);
    }
    return list;
  }
  if (entry["layer"] != "NeighborhoodAttentionS2") return {};
  gpu::Choices choices = with_fused_kernels();
  choices.tiled_attention = true;
  list.push_back({"tiled", choices});
  choices.tiled_attention = false;
  add_each_way_to_sum("scalar", choices, list);
  return list;
}

std::shared_ptr<const ds::detail::ConvPlan> conv_plan_of(const Json& entry) {
  const ds::DiscoConvOptions options = support::conv_options(entry["args"]);
  return ds::detail::ConvPlan::of(ds::detail::resolve_stencil_options(
      options.in_grid(), options.out_grid(), options.basis(), options.cutoff(), options.normalization(),
      options.zero_support(), options.convention(), is_transposed(entry)));
}

BareLayer bare_layer(const Run& run, c10::Device device) {
  return (is_convolution(run.entry) ? bare_convolution : bare_attention)(
      run.entry, at::device(device).dtype(run.type), ds::detail::element_of(torch::empty({0}, run.type)));
}

}  // namespace gpu_bench
