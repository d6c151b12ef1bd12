#include <discosphere/resample/resample.h>

#include <discosphere/bridge/memory_layout.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>
#include <discosphere/resample/torch/masked.h>

namespace discosphere {
namespace {

auto plan_of(const ResampleOptions& options) {
  return detail::interpolation_plan({options.in_grid(), options.out_grid(), options.mode()});
}

template <size_t D>
auto plan_of(const AvgPoolOptions<D>& options) {
  const auto list = [](at::IntArrayRef numbers) { return numbers.vec(); };
  return detail::pool_plan(detail::PoolSpec::of(D, list(options.kernel_size()), list(options.stride()),
                                                list(options.padding()), options.grid()));
}

template <size_t D>
at::Tensor pooled(const at::Tensor& input, const at::Tensor& mask, const detail::Plan& plan,
                  const AvgPoolOptions<D>& options) {
  return detail::laid_out(detail::masked_avg_pool_layer(mask, input, plan.json), options.memory_format(),
                          input);
}

at::Tensor resampled(const at::Tensor& input, const at::Tensor& mask, const detail::Plan& plan,
                     const ResampleOptions& options) {
  return detail::laid_out(detail::masked_resample_layer(mask, input, plan.json), options.memory_format(),
                          input);
}

template <size_t D>
const char* changed_pool_option(const AvgPoolOptions<D>& built, const AvgPoolOptions<D>& now) {
  return detail::first_changed({{"kernel_size", *built.kernel_size() == *now.kernel_size()},
                                {"stride", *built.stride() == *now.stride()},
                                {"padding", *built.padding() == *now.padding()},
                                {"grid", detail::same_pool_grid(built.grid(), now.grid())}});
}

}  // namespace

const char* detail::changed_resample_option(const ResampleOptions& built, const ResampleOptions& now) {
  return first_changed({{"in_grid", built.in_grid() == now.in_grid()},
                        {"out_grid", built.out_grid() == now.out_grid()},
                        {"mode", built.mode() == now.mode()}});
}

at::Tensor resample(const at::Tensor& input, const ResampleOptions& options) {
  return resampled(input, /*mask=*/{}, *plan_of(options), options);
}

at::Tensor masked_resample(const at::Tensor& input, const at::Tensor& mask, const ResampleOptions& options) {
  return resampled(input, mask, *plan_of(options), options);
}

ResampleImpl::ResampleImpl(ResampleOptions options) : options(std::move(options)) { ResampleImpl::reset(); }

at::Tensor ResampleImpl::forward(const at::Tensor& input, const at::Tensor& mask) {
  fixed_.check(options);
  return resampled(input, mask, *plan_, options);
}

void ResampleImpl::reset() {
  plan_ = plan_of(options);
  fixed_.remember(options, detail::changed_resample_option);
}

void ResampleImpl::pretty_print(std::ostream& stream) const {
  stream << "discosphere::Resample(" << options.in_grid() << " -> " << options.out_grid()
         << ", mode=" << name_of(options.mode()) << ')';
}

at::Tensor avg_pool1d(const at::Tensor& input, const AvgPool1dOptions& options) {
  return pooled(input, /*mask=*/{}, *plan_of(options), options);
}

at::Tensor avg_pool2d(const at::Tensor& input, const AvgPool2dOptions& options) {
  return pooled(input, /*mask=*/{}, *plan_of(options), options);
}

at::Tensor avg_pool3d(const at::Tensor& input, const AvgPool3dOptions& options) {
  return pooled(input, /*mask=*/{}, *plan_of(options), options);
}

at::Tensor masked_avg_pool1d(const at::Tensor& input, const at::Tensor& mask,
                             const AvgPool1dOptions& options) {
  return pooled(input, mask, *plan_of(options), options);
}

at::Tensor masked_avg_pool2d(const at::Tensor& input, const at::Tensor& mask,
                             const AvgPool2dOptions& options) {
  return pooled(input, mask, *plan_of(options), options);
}

at::Tensor masked_avg_pool3d(const at::Tensor& input, const at::Tensor& mask,
                             const AvgPool3dOptions& options) {
  return pooled(input, mask, *plan_of(options), options);
}

template <size_t D>
AvgPoolImpl<D>::AvgPoolImpl(AvgPoolOptions<D> options) : options(std::move(options)) {
  AvgPoolImpl::reset();
}

template <size_t D>
at::Tensor AvgPoolImpl<D>::forward(const at::Tensor& input, const at::Tensor& mask) {
  fixed_.check(options);
  return pooled(input, mask, *plan_, options);
}

template <size_t D>
Grid AvgPoolImpl<D>::pooled_grid(const Grid& input) const {
  return static_cast<const detail::PoolPlan&>(*plan_).pooled_grid(input);
}

template <size_t D>
void AvgPoolImpl<D>::reset() {
  plan_ = plan_of(options);
  fixed_.remember(options, changed_pool_option<D>);
}

template <size_t D>
void AvgPoolImpl<D>::pretty_print(std::ostream& stream) const {
  stream << "discosphere::AvgPool" << D << "d(kernel_size=" << options.kernel_size()
         << ", stride=" << options.stride() << ", padding=" << options.padding();
  if (const auto* name = std::get_if<std::string>(&options.grid()); name != nullptr && D > 1)
    stream << ", grid=" << *name;
  if (const auto* grid = std::get_if<Grid>(&options.grid()); grid != nullptr && D > 1)
    stream << ", grid=" << *grid;
  stream << ')';
}

template class AvgPoolImpl<1>;
template class AvgPoolImpl<2>;
template class AvgPoolImpl<3>;

}  // namespace discosphere
