#include <discosphere/attention/attention.h>

#include <discosphere/attention/torch/layer.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/support/fork.h>
#include <discosphere/support/require.h>
#include <discosphere/support/warning.h>

#include <cmath>

namespace discosphere {
namespace detail {
namespace {

template <class Options>
std::shared_ptr<const Neighborhood> neighborhood_of(const Options& options, bool local,
                                                    Convention convention) {
  check_dropout(options.dropout());
  check_scale(options.scale().value_or(1));
  if (local) {
    require(options.dropout() == 0, "dropout is ", options.dropout(),
            "; neighbourhood attention has none, so leave it at 0");
    return local_neighborhood(options.in_grid(), options.out_grid(), options.cutoff(), convention);
  }
  require(!options.cutoff(), "cutoff is ", options.cutoff().value_or(0),
          "; global attention has none, so leave it out or use neighbourhood attention");
  return global_neighborhood(options.in_grid(), options.out_grid(), convention);
}

at::Tensor attend_functional(const Qkv& projected, const AttentionFuncOptions& options, bool local) {
  const auto neighborhood = neighborhood_of(options, local, kDefaultConvention);
  if (const std::string warning = cutoff_warning(neighborhood->cutoff); !warning.empty()) {
    neighborhood->attachments->get<bool>("warned", [&] {
      warn(warning);
      return std::make_shared<bool>();
    });
  }
  check_field(projected[0], "query", options.out_grid().nlat(), options.out_grid().nlon());
  check_field(projected[2], "value", options.in_grid().nlat(), options.in_grid().nlon());
  const int64_t width = projected[0].size(1);
  check_attention_widths(width, width, projected[2].size(1), options.num_heads());
  const double scale = options.scale().value_or(neighborhood->default_scale(width, options.num_heads()));
  const at::Tensor output = attend_projected(
      projected, {neighborhood, options.num_heads(), scale, options.dropout(), std::nullopt});
  return laid_out(output, options.memory_format(), projected[0]);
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
  const int64_t keys = options.k_channels().value_or(in);
  const int64_t out = options.out_channels().value_or(in);
  check_attention_widths(in, keys, out, options.num_heads());
  const auto earlier = std::exchange(neighborhood_, neighborhood_of(options, local_, options.convention()));
  if (neighborhood_ != earlier) warn(cutoff_warning(neighborhood_->cutoff));  // a clone does not warn again
  fixed_.remember(options, changed_attention_option);

  const auto parameter = [&](bool wanted, const char* name, at::IntArrayRef shape) {
    return wanted ? module.register_parameter(name, torch::empty(shape)) : at::Tensor();
  };
  q_weights = parameter(true, "q_weights", {keys, in, 1, 1});
  k_weights = parameter(true, "k_weights", {keys, in, 1, 1});
  v_weights = parameter(true, "v_weights", {out, in, 1, 1});
  proj_weights = parameter(true, "proj_weights", {out, out, 1, 1});
  q_bias = parameter(options.bias(), "q_bias", {keys});
  k_bias = parameter(options.bias(), "k_bias", {keys});
  v_bias = parameter(options.bias(), "v_bias", {out});
  proj_bias = parameter(options.bias(), "proj_bias", {out});
  q_norm_weights = parameter(options.qk_norm(), "q_norm_weights", {keys / options.num_heads()});
  k_norm_weights = parameter(options.qk_norm(), "k_norm_weights", {keys / options.num_heads()});
  scale = parameter(options.learn_scale(), "scale", {});
  reset_parameters();
}

double AttentionCore::initial_scale() const {
  return options.scale().value_or(neighborhood_->default_scale(q_weights.size(0), options.num_heads()));
}

double AttentionCore::resolved_cutoff() const { return neighborhood_->cutoff; }

void AttentionCore::reset_parameters() {
  const at::NoGradGuard no_grad;
  const NoFork no_fork;  // LibTorch locks its generator to draw
  for (const at::Tensor& weight : {q_weights, k_weights, v_weights, proj_weights}) {
    const double bound = std::sqrt(6 / static_cast<double>(weight.size(0) + weight.size(1)));  // Xavier
    weight.uniform_(-bound, bound);
  }
  for (const at::Tensor& offset : {q_bias, k_bias, v_bias, proj_bias, q_norm_weights, k_norm_weights}) {
    if (offset.defined()) offset.zero_();
  }
  if (scale.defined()) scale.fill_(initial_scale());
}

AttentionParameters AttentionCore::parameter_set() const {
  return {{q_weights, k_weights, v_weights, proj_weights},
          {q_bias, k_bias, v_bias, proj_bias},
          q_norm_weights,
          k_norm_weights,
          scale};
}

AttentionSettings AttentionCore::settings(bool training) const {
  fixed_.check(options);
  return {neighborhood_, options.num_heads(), scale.defined() ? 1 : initial_scale(),
          training ? options.dropout() : 0, std::nullopt};
}

at::Tensor AttentionCore::attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                 bool training) const {
  const at::Tensor output =
      attention_layer(with_defaults(query, key, value), parameter_set(), settings(training));
  return laid_out(output, options.memory_format(), query);
}

LayerDescription AttentionCore::description() const {
  LayerDescription layer{neighborhood_->spec,
                         {{"in_channels", options.in_channels()},
                          {"k_channels", k_weights.size(0)},
                          {"out_channels", v_weights.size(0)},
                          {"num_heads", options.num_heads()},
                          {"use_qknorm", options.qk_norm()},
                          {"bias", options.bias()}}};
  if (!scale.defined()) layer.numbers["scale"] = initial_scale();
  if (!scale.defined() && !options.scale()) layer.defaults.emplace_back("scale");
  if (!options.cutoff()) layer.defaults.emplace_back("cutoff");
  return layer;
}

void AttentionCore::switch_to(const std::string& spec, const std::shared_ptr<const Stencil>& /*stencil*/) {
  options.scale(initial_scale());
  neighborhood_ = shared_neighborhood(spec);
  options.convention(neighborhood_->convention);
  if (local_) options.cutoff(neighborhood_->cutoff);
  fixed_.remember(options, changed_attention_option);
}

void AttentionCore::print_options(std::ostream& stream) const {
  stream << (local_ ? "NeighborhoodAttention(" : "Attention(") << options.in_channels() << ", "
         << options.in_grid() << " -> " << options.out_grid() << ", num_heads=" << options.num_heads()
         << ", k_channels=" << k_weights.size(0) << ", out_channels=" << v_weights.size(0)
         << (local_ ? ", cutoff=" : ", dropout=") << (local_ ? resolved_cutoff() : options.dropout())
         << ", convention=" << name_of(options.convention());
}

}  // namespace detail

at::Tensor neighborhood_attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                                  const AttentionFuncOptions& options) {
  return detail::attend_functional({query, key, value}, options, /*local=*/true);
}

at::Tensor attention(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                     const AttentionFuncOptions& options) {
  return detail::attend_functional({query, key, value}, options, /*local=*/false);
}

NeighborhoodAttentionImpl::NeighborhoodAttentionImpl(AttentionOptions options)
    : AttentionCore(std::move(options), /*local=*/true) {
  build(*this);
}
void NeighborhoodAttentionImpl::reset() { build(*this); }
void NeighborhoodAttentionImpl::pretty_print(std::ostream& stream) const {
  print_options(stream << "discosphere::");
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
