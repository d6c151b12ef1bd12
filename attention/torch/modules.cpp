#include <discosphere/attention/attention.h>

#include <discosphere/attention/description.h>
#include <discosphere/attention/torch/arguments.h>
#include <discosphere/attention/torch/key_mask.h>
#include <discosphere/attention/torch/layer.h>
#include <discosphere/attention/torch/printed_plan.h>
#include <discosphere/attention/torch/projected.h>
#include <discosphere/attention/torch/unread_points.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/grid_axes.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/support/require.h>
#include <discosphere/support/warning.h>

namespace discosphere {
namespace detail {
namespace {

template <class Options>
std::shared_ptr<const AttentionPlan> plan_of(const Options& options, bool local, Convention convention) {
  check_dropout(options.dropout());
  check_scale(options.scale().value_or(1));
  if (local) {
    require(options.dropout() == 0, "dropout is ", options.dropout(),
            "; neighbourhood attention has none, so leave it at 0");
    return attention_plan(
        AttentionSpec::local(options.in_grid(), options.out_grid(), options.cutoff(), convention));
  }
  require(!options.cutoff(), "cutoff is ", options.cutoff().value_or(0),
          "; global attention has none, so leave it out or use neighbourhood attention");
  return attention_plan({options.in_grid(), options.out_grid(), std::nullopt, convention});
}

at::Tensor attend_functional(const Qkv& fields, const at::Tensor& mask, const AttentionFuncOptions& options,
                             bool local) {
  const auto plan = plan_of(options, local, kDefaultConvention);
  if (plan->is_first_to_warn()) warn(cutoff_warning(plan->spec.cutoff.value_or(0)));
  const Qkv projected = with_two_axes(fields, *plan);
  check_on_grids(projected, *plan);
  const int64_t width = projected[0].size(1);
  check_attention_widths(width, width, projected[2].size(1), options.num_heads());
  const double scale = options.scale().value_or(plan->default_scale(width, options.num_heads()));
  AttentionSettings settings{plan, options.num_heads(), scale, options.dropout(), std::nullopt};
  const Qkv masked = apply_key_mask(projected, if_defined(mask), /*hides_query=*/false, settings);
  const Qkv read = without_unread_points(masked, settings, projected[0]);
  const at::Tensor output = attend_projected(read, settings).output;
  return laid_out(with_grid_axes(output, options.out_grid()), options.memory_format(), fields[0]);
}

const char* changed_attention_option(const AttentionOptions& built, const AttentionOptions& now) {
  return first_changed({{"in_channels", built.in_channels() == now.in_channels()},
                        {"in_grid", built.in_grid() == now.in_grid()},
                        {"out_grid", built.out_grid() == now.out_grid()},
                        {"k_channels", built.k_channels() == now.k_channels()},
                        {"out_channels", built.out_channels() == now.out_channels()},
                        {"learn_scale", built.learn_scale() == now.learn_scale()},
                        {"qk_norm", built.qk_norm() == now.qk_norm()},
                        {"bias", built.bias() == now.bias()},
                        {"convention", built.convention() == now.convention()},
                        {"cutoff", built.cutoff() == now.cutoff()}});
}

}  // namespace

void AttentionCore::build(torch::nn::Module& module) {
  const int64_t in = options.in_channels();
  check_attention_widths(in, options.k_channels().value_or(in), options.out_channels().value_or(in),
                         options.num_heads());
  const auto earlier = std::exchange(plan_, plan_of(options, local_, options.convention()));
  if (plan_ != earlier) warn(cutoff_warning(resolved_cutoff()));  // a clone does not warn again
  fixed_.remember(options, changed_attention_option);
  add_parameters(module);
}

std::map<std::string, at::Tensor*> AttentionCore::parameter_members() {
  return {{"q_weights", &q_weights},
          {"k_weights", &k_weights},
          {"v_weights", &v_weights},
          {"proj_weights", &proj_weights},
          {"q_bias", &q_bias},
          {"k_bias", &k_bias},
          {"v_bias", &v_bias},
          {"proj_bias", &proj_bias},
          {"q_norm_weights", &q_norm_weights},
          {"k_norm_weights", &k_norm_weights},
          {"scale", &scale}};
}

double AttentionCore::initial_scale() const {
  const AttentionOptions& built = fixed_.built();
  const int64_t keys = built.k_channels().value_or(built.in_channels());
  return options.scale().value_or(plan_->default_scale(keys, options.num_heads()));
}

double AttentionCore::resolved_cutoff() const { return plan_->spec.cutoff.value_or(0); }

AttentionParameters AttentionCore::parameter_set() const {
  return {{q_weights, k_weights, v_weights, proj_weights},
          {q_bias, k_bias, v_bias, proj_bias},
          q_norm_weights,
          k_norm_weights,
          scale};
}

AttentionSettings AttentionCore::settings(bool training) const {
  fixed_.check(options);
  return {plan_, options.num_heads(), scale.defined() ? 1 : initial_scale(), training ? options.dropout() : 0,
          std::nullopt};
}

at::Tensor AttentionCore::attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                 const at::Tensor& mask, bool training) const {
  AttentionSettings all = settings(training);
  const Qkv fields = apply_key_mask(with_two_axes(with_defaults(query, key, value), *plan_), if_defined(mask),
                                    /*hides_query=*/!key.defined(), all);
  const at::Tensor output = attention_layer(fields, parameter_set(), all);
  return laid_out(with_grid_axes(output, plan_->spec.out_grid), options.memory_format(), query);
}

LayerDescription AttentionCore::description() const {
  const AttentionOptions& built = fixed_.built();
  std::vector<std::string> defaults;
  if (!built.learn_scale() && !options.scale()) defaults.emplace_back("scale");
  if (!built.cutoff()) defaults.emplace_back("cutoff");
  const int64_t in = built.in_channels();
  return describe_attention(plan_,
                            {.in_channels = in,
                             .k_channels = built.k_channels().value_or(in),
                             .out_channels = built.out_channels().value_or(in),
                             .heads = options.num_heads(),
                             .bias = built.bias(),
                             .qk_norm = built.qk_norm(),
                             .learns_scale = built.learn_scale(),
                             .scale = {initial_scale()}},
                            defaults);
}

void AttentionCore::switch_to(const std::shared_ptr<const Plan>& plan) {
  options.scale(initial_scale());
  plan_ = std::static_pointer_cast<const AttentionPlan>(plan);
  options.convention(plan_->spec.convention).cutoff(plan_->spec.cutoff);
  fixed_.remember(options, changed_attention_option);
}

void AttentionCore::print_options(std::ostream& stream) const {
  stream << (local_ ? "NeighborhoodAttention(" : "Attention(") << options.in_channels() << ", "
         << options.in_grid() << " -> " << options.out_grid() << ", num_heads=" << options.num_heads()
         << ", k_channels=" << k_weights.size(0) << ", out_channels=" << v_weights.size(0)
         << (local_ ? ", cutoff=" : ", dropout=") << (local_ ? resolved_cutoff() : options.dropout())
         << ", convention=" << name_of(options.convention());
}

constinit DevicePlanner<const AttentionPlan&, int64_t, int64_t, int64_t> gpu_attention_plan;

void AttentionCore::print_gpu_plan(std::ostream& stream) const {
  const std::optional<std::string> plan = gpu_attention_plan(
      Placement::of(k_weights), *plan_, options.num_heads(), k_weights.size(0), v_weights.size(0));
  if (plan) stream << ", " << *plan;
}

}  // namespace detail

at::Tensor neighborhood_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                  const AttentionFuncOptions& options) {
  return detail::attend_functional({query, key, value}, /*mask=*/{}, options, /*local=*/true);
}

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionFuncOptions& options) {
  return detail::attend_functional({query, key, value}, /*mask=*/{}, options, /*local=*/false);
}

at::Tensor masked_neighborhood_attention(const at::Tensor& query, const at::Tensor& key,
                                         const at::Tensor& value, const at::Tensor& mask,
                                         const AttentionFuncOptions& options) {
  return detail::attend_functional({query, key, value}, mask, options, /*local=*/true);
}

at::Tensor masked_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                            const at::Tensor& mask, const AttentionFuncOptions& options) {
  return detail::attend_functional({query, key, value}, mask, options, /*local=*/false);
}

NeighborhoodAttentionImpl::NeighborhoodAttentionImpl(AttentionOptions options)
    : AttentionCore(std::move(options), /*local=*/true) {
  build(*this);
}
void NeighborhoodAttentionImpl::reset() { build(*this); }
void NeighborhoodAttentionImpl::pretty_print(std::ostream& stream) const {
  print_options(stream << "discosphere::");
  print_gpu_plan(stream);
  stream << ')';
}

AttentionImpl::AttentionImpl(AttentionOptions options) : AttentionCore(std::move(options), /*local=*/false) {
  build(*this);
}
void AttentionImpl::reset() { build(*this); }
void AttentionImpl::pretty_print(std::ostream& stream) const {
  print_options(stream << "discosphere::");
  stream << ')';
}

}  // namespace discosphere
