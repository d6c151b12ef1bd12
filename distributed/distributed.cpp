#include <discosphere/distributed/distributed.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/memory_layout.h>
#include <discosphere/disco/plan.h>
#include <discosphere/distributed/gradients.h>
#include <discosphere/distributed/layers.h>
#include <discosphere/fields/fill_plan.h>
#include <discosphere/resample/interpolation.h>

namespace discosphere {
namespace detail {

void MeshLayer::hold_split(const Plan& whole) {
  split_ = shared_split(whole.json, place_in(mesh_));
  called_ = false;
}

at::Tensor MeshLayer::run(const std::function<at::Tensor(const SplitCall&)>& layer) {
  at::Tensor output = layer({mesh_, split_, !called_});
  called_ = true;
  return output;
}

void MeshLayer::print_split(std::ostream& stream) const { stream << ", " << describe(*split_) << ')'; }

void SplitConvCore::build_table() { hold_split(plan()); }

at::Tensor SplitConvCore::forward_block(const at::Tensor& input, const at::Tensor& mask) {
  check_fixed_options();
  const at::Tensor output = run([&](const detail::SplitCall& call) {
    return split_conv(mask, input, weight, if_defined(bias),
                      {stored_table(), options.groups(), std::string(name_of(options.algorithm()))}, call);
  });
  return laid_out(output, options.memory_format(), input);
}

}  // namespace detail

namespace distributed {
namespace {
constexpr const char* kPrefix = "discosphere::distributed::";
}

std::vector<int64_t> compute_split_shapes(int64_t size, int64_t parts) {
  return detail::split_sizes(size, parts);
}

void sum_gradients(const std::vector<at::Tensor>& parameters, const Mesh& mesh) {
  detail::sum_gradients_over(parameters, mesh);
}

DiscoConvImpl::DiscoConvImpl(DiscoConvOptions options, Mesh mesh)
    : SplitConvCore(std::move(options), /*transposed=*/false, std::move(mesh)) {
  build(*this);
}
void DiscoConvImpl::reset() { build(*this); }
void DiscoConvImpl::pretty_print(std::ostream& stream) const {
  print_options(stream << kPrefix);
  print_split(stream);
}

DiscoConvTransposeImpl::DiscoConvTransposeImpl(DiscoConvOptions options, Mesh mesh)
    : SplitConvCore(std::move(options), /*transposed=*/true, std::move(mesh)) {
  build(*this);
}
void DiscoConvTransposeImpl::reset() { build(*this); }
void DiscoConvTransposeImpl::pretty_print(std::ostream& stream) const {
  print_options(stream << kPrefix);
  print_split(stream);
}

NeighborhoodAttentionImpl::NeighborhoodAttentionImpl(AttentionOptions options, Mesh mesh)
    : AttentionCore(std::move(options), /*local=*/true), MeshLayer(std::move(mesh)) {
  build(*this);
  hold_tables();
}

at::Tensor NeighborhoodAttentionImpl::forward(const at::Tensor& query, const at::Tensor& key,
                                              const at::Tensor& value, const at::Tensor& mask) {
  const at::Tensor output = run([&](const detail::SplitCall& call) {
    return split_attention(mask, /*hides_query=*/!key.defined(), detail::with_defaults(query, key, value),
                           parameter_set(), options.num_heads(), settings(is_training()).scale, call);
  });
  return detail::laid_out(output, options.memory_format(), query);
}

void NeighborhoodAttentionImpl::reset() {
  build(*this);
  hold_tables();
}

void NeighborhoodAttentionImpl::pretty_print(std::ostream& stream) const {
  print_options(stream << kPrefix);
  print_split(stream);
}

void NeighborhoodAttentionImpl::hold_tables() { hold_split(*settings(/*training=*/false).plan); }

void NeighborhoodAttentionImpl::switch_to(const std::shared_ptr<const detail::Plan>& plan) {
  AttentionCore::switch_to(plan);
  hold_tables();
}

ResampleImpl::ResampleImpl(ResampleOptions options, Mesh mesh)
    : MeshLayer(std::move(mesh)), options(std::move(options)) {
  hold_tables();
}

at::Tensor ResampleImpl::forward(const at::Tensor& input, const at::Tensor& mask) {
  fixed_.check(options);
  const at::Tensor output =
      run([&](const detail::SplitCall& call) { return split_resample(mask, input, call); });
  return detail::laid_out(output, options.memory_format(), input);
}

void ResampleImpl::reset() { hold_tables(); }

void ResampleImpl::pretty_print(std::ostream& stream) const {
  stream << kPrefix << "Resample(" << options.in_grid() << " -> " << options.out_grid()
         << ", mode=" << name_of(options.mode());
  print_split(stream);
}

void ResampleImpl::hold_tables() {
  plan_ = detail::interpolation_plan({options.in_grid(), options.out_grid(), options.mode()});
  hold_split(*plan_);
  fixed_.remember(options, detail::changed_resample_option);
}

FillImpl::FillImpl(FillOptions options, Mesh mesh) : MeshLayer(std::move(mesh)), options(std::move(options)) {
  FillImpl::reset();
}

at::Tensor FillImpl::forward(const at::Tensor& input, const at::Tensor& mask) {
  fixed_.check(options);
  const at::Tensor output = run([&](const detail::SplitCall& call) { return split_fill(input, mask, call); });
  return detail::laid_out(output, options.memory_format(), input);
}

void FillImpl::reset() {
  plan_ = detail::plan_of_spec<detail::FillPlan>({options.grid(), options.cutoff()});
  hold_split(*plan_);
  fixed_.remember(options, detail::changed_fill_option);
}

void FillImpl::pretty_print(std::ostream& stream) const {
  stream << kPrefix << "Fill(" << options.grid() << ", cutoff=" << options.cutoff();
  print_split(stream);
}

}  // namespace distributed
}  // namespace discosphere
