#include <discosphere/harmonics/sht.h>

#include <discosphere/bridge/memory_layout.h>
#include <discosphere/harmonics/description.h>
#include <discosphere/harmonics/torch/operators.h>

namespace discosphere {
namespace detail {
namespace {

Truncation given_truncation(const SHTOptions& options) {
  return {options.lmax().value_or(0), options.mmax().value_or(0)};
}

at::Tensor transformed(const at::Tensor& input, const HarmonicPlan& plan, const SHTOptions& options) {
  return sht_layer(input, plan.json, input.defined() && asks_for_contiguous(options.memory_format(), input));
}

at::Tensor transformed(const at::Tensor& input, const SHTOptions& options, bool inverse, bool vector) {
  return transformed(input, *transform_plan(options, inverse, vector), options);
}

const char* changed_transform_option(const SHTOptions& built, const SHTOptions& now) {
  return first_changed({{"grid", built.grid() == now.grid()},
                        {"lmax", built.lmax() == now.lmax()},
                        {"mmax", built.mmax() == now.mmax()},
                        {"norm", built.norm() == now.norm()},
                        {"csphase", built.csphase() == now.csphase()},
                        {"convention", built.convention() == now.convention()}});
}

}  // namespace

std::shared_ptr<const HarmonicPlan> transform_plan(const SHTOptions& options, bool inverse, bool vector) {
  auto plan = plan_of_spec<HarmonicPlan>(
      {options.grid(), resolve_truncation(options.grid(), given_truncation(options), options.convention()),
       options.norm(), options.csphase(), inverse, vector, options.convention()});
  plan->legendre();
  return plan;
}

template <bool Inverse, bool Vector>
TransformModule<Inverse, Vector>::TransformModule(SHTOptions options) : options(std::move(options)) {
  TransformModule::reset();
}

template <bool Inverse, bool Vector>
at::Tensor TransformModule<Inverse, Vector>::forward(const at::Tensor& input) {
  fixed_.check(options);
  return transformed(input, *plan_, options);
}

template <bool Inverse, bool Vector>
void TransformModule<Inverse, Vector>::reset() {
  plan_ = transform_plan(options, Inverse, Vector);
  fixed_.remember(options, changed_transform_option);
}

template <bool Inverse, bool Vector>
void TransformModule<Inverse, Vector>::pretty_print(std::ostream& stream) const {
  const HarmonicSpec& spec = plan_->spec;
  stream << "discosphere::" << (Inverse ? "Inverse" : "") << (Vector ? "RealVectorSHT(" : "RealSHT(")
         << spec.grid << ", lmax=" << lmax() << ", mmax=" << mmax() << ", norm=" << name_of(spec.norm)
         << ", csphase=" << (spec.csphase ? "true" : "false") << ", convention=" << name_of(spec.convention)
         << ')';
}

template <bool Inverse, bool Vector>
int64_t TransformModule<Inverse, Vector>::lmax() const {
  return plan_->spec.truncation.lmax;
}

template <bool Inverse, bool Vector>
int64_t TransformModule<Inverse, Vector>::mmax() const {
  return plan_->spec.truncation.mmax;
}

template <bool Inverse, bool Vector>
LayerDescription TransformModule<Inverse, Vector>::description() const {
  return describe_transform(plan_, given_truncation(fixed_.built()));
}

template class TransformModule<false, false>;
template class TransformModule<true, false>;
template class TransformModule<false, true>;
template class TransformModule<true, true>;

}  // namespace detail

at::Tensor real_sht(const at::Tensor& field, const SHTOptions& options) {
  return detail::transformed(field, options, /*inverse=*/false, /*vector=*/false);
}

at::Tensor inverse_real_sht(const at::Tensor& coefficients, const SHTOptions& options) {
  return detail::transformed(coefficients, options, /*inverse=*/true, /*vector=*/false);
}

at::Tensor real_vector_sht(const at::Tensor& field, const SHTOptions& options) {
  return detail::transformed(field, options, /*inverse=*/false, /*vector=*/true);
}

at::Tensor inverse_real_vector_sht(const at::Tensor& coefficients, const SHTOptions& options) {
  return detail::transformed(coefficients, options, /*inverse=*/true, /*vector=*/true);
}

}  // namespace discosphere
