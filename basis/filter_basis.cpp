#include <discosphere/basis/filter_basis.h>

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/limits.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/names.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <ostream>

namespace discosphere {
namespace {

using detail::kMaxBasisSize;
using detail::require;
using Shape = std::vector<int64_t>;

void check_extent(int64_t extent, int64_t least = 1) {
  require(extent >= least && extent <= kMaxBasisSize, "kernel_shape holds ", extent,
          "; expected a number between ", least, " and ", kMaxBasisSize);
}

constexpr std::array<detail::Named<FilterBasis (*)(const Shape&)>, 6> kFactories{{
    {"piecewise linear",
     [](const Shape& shape) {
       return FilterBasis::piecewise_linear(shape[0], shape.size() > 1 ? shape[1] : 1);
     }},
    {"morlet", [](const Shape& shape) { return FilterBasis::morlet(shape[0], shape.back()); }},
    {"isotropic morlet", [](const Shape& shape) { return FilterBasis::isotropic_morlet(shape[0]); }},
    {"harmonic", [](const Shape& shape) { return FilterBasis::harmonic(shape[0], shape.back()); }},
    {"zernike", [](const Shape& shape) { return FilterBasis::zernike(shape[0]); }},
    {"fourier-bessel",
     [](const Shape& shape) { return FilterBasis::fourier_bessel(shape[0], shape.back()); }},
}};

}  // namespace

FilterBasis::FilterBasis(detail::BasisDefinition definition)
    : definition_(std::make_shared<const detail::BasisDefinition>(std::move(definition))) {
  require(size() <= kMaxBasisSize, "the basis ", *this, " has more than ", kMaxBasisSize,
          " functions; choose a smaller kernel_shape");
}

FilterBasis FilterBasis::piecewise_linear(int64_t radial, int64_t angular) {
  check_extent(radial);
  check_extent(angular);
  return FilterBasis(detail::define_hats(radial, angular));
}

FilterBasis FilterBasis::morlet(int64_t m, int64_t n) {
  check_extent(m);
  check_extent(n);
  return FilterBasis(detail::define_waves(m, n, /*unit_norm=*/false));
}

FilterBasis FilterBasis::isotropic_morlet(int64_t count) {
  check_extent(count);
  return FilterBasis(detail::define_radial_waves(count));
}

FilterBasis FilterBasis::harmonic(int64_t m, int64_t n) {
  check_extent(m);
  check_extent(n);
  return FilterBasis(detail::define_waves(m, n, /*unit_norm=*/true));
}

FilterBasis FilterBasis::zernike(int64_t orders) {
  check_extent(orders);
  return FilterBasis(detail::define_zernike(orders));
}

FilterBasis FilterBasis::fourier_bessel(int64_t radial, int64_t angular) {
  check_extent(radial);
  check_extent(angular, 0);
  return FilterBasis(detail::define_fourier_bessel(radial, angular));
}

FilterBasis FilterBasis::named(std::string_view name, const Shape& shape) {
  const auto factory = detail::value_named(kFactories, "basis_type", name);
  require(shape.size() == 1 || shape.size() == 2, "kernel_shape has ", shape.size(),
          " numbers; expected one or two");
  return factory(shape);
}

FilterBasis FilterBasis::custom(int64_t size, PointFunction function, const Shape& isotropic) {
  require(function != nullptr, "a custom basis got an empty function; pass one that can be called");
  const auto each_point = [size, function = std::move(function)](std::span<const double> u,
                                                                 std::span<const double> phi,
                                                                 std::span<double> values) {
    for (size_t n = 0; n < u.size(); ++n) function(u[n], phi[n], values.subspan(n * size, size));
  };
  return custom_batched(size, each_point, isotropic);
}

FilterBasis FilterBasis::custom_batched(int64_t size, BatchFunction function, const Shape& isotropic) {
  require(size >= 1 && size <= kMaxBasisSize, "a custom basis has size ", size, "; expected between 1 and ",
          kMaxBasisSize, " functions");
  require(function != nullptr, "a custom basis got an empty function; pass one that can be called");
  std::vector<bool> mask(size);
  for (const int64_t k : isotropic) {
    require(k >= 0 && k < size, "isotropic lists function ", k, "; expected indices from 0 to ", size - 1);
    mask[k] = true;
  }
  const auto checked = [size, function = std::move(function)](
                           std::span<const double> u, std::span<const double> phi, std::span<double> values) {
    function(u, phi, values);
    for (size_t i = 0; i < values.size(); ++i) {
      detail::check_interrupt(static_cast<int64_t>(i));
      require(std::isfinite(values[i]), "function ", i % size, " of the custom basis is ", values[i],
              " at u = ", u[i / size], ", phi = ", phi[i / size], "; it must be finite on the whole disk");
    }
  };
  static std::atomic<uint64_t> next_id{1};
  return FilterBasis({"custom", {size}, mask, nullptr, checked, next_id++});
}

const std::string& FilterBasis::name() const { return definition_->name; }
const Shape& FilterBasis::shape() const { return definition_->shape; }
int64_t FilterBasis::size() const { return std::ssize(definition_->isotropic); }
const std::vector<bool>& FilterBasis::isotropic() const { return definition_->isotropic; }

std::vector<double> FilterBasis::evaluate(std::span<const double> u, std::span<const double> phi,
                                          Convention convention) const {
  require(u.size() == phi.size(), "there are ", u.size(), " values of u and ", phi.size(),
          " of phi; give one of each per place");
  std::vector<double> on_disk(u.begin(), u.end());
  for (double& value : on_disk) {
    require(value >= 0, "u holds ", value, "; expected a distance from the centre, 0 or more");
    value = std::min(value, 1.0);
  }
  std::vector<double> values(u.size() * size());
  if (definition_->user_function) {
    definition_->user_function(on_disk, phi, values);
  } else {
    const detail::BasisEvaluator evaluator = definition_->evaluator(1, detail::rules_of(convention));
    std::vector<uint8_t> own(size());
    for (size_t n = 0; n < u.size(); ++n) evaluator(on_disk[n], phi[n], &values[n * size()], own.data());
  }
  for (size_t n = 0; n < u.size(); ++n) {
    if (u[n] > 1) std::fill_n(&values[n * size()], size(), 0.0);
  }
  return values;
}

const detail::BasisDefinition& detail::definition_of(const FilterBasis& basis) { return *basis.definition_; }

std::ostream& operator<<(std::ostream& stream, const FilterBasis& basis) {
  stream << basis.name() << '(' << basis.shape()[0];
  if (basis.shape().size() > 1) stream << ", " << basis.shape()[1];
  return stream << ')';
}

}  // namespace discosphere
