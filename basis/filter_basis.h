// The functions on a disk from which a DISCO layer combines its filters.
#pragma once

#include <discosphere/basis/convention.h>

#include <cstdint>
#include <functional>
#include <iosfwd>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace discosphere {

class FilterBasis;

namespace detail {
struct BasisDefinition;
const BasisDefinition& definition_of(const FilterBasis& basis);
}  // namespace detail

// An immutable value that is cheap to copy. A place on the disk is (u, φ): u runs from 0 at the centre
// to 1 at the edge, and φ from 0 (south) through π/2 (east) to 2π.
class FilterBasis {
 public:
  // Sets values[k] to function k at (u, φ).
  using PointFunction = std::function<void(double u, double phi, std::span<double> values)>;
  // Sets values[n · size + k] to function k at (u[n], φ[n]).
  using BatchFunction =
      std::function<void(std::span<const double> u, std::span<const double> phi, std::span<double> values)>;

  static FilterBasis piecewise_linear(int64_t radial, int64_t angular = 1);
  static FilterBasis morlet(int64_t m, int64_t n);
  static FilterBasis isotropic_morlet(int64_t count);
  static FilterBasis harmonic(int64_t m, int64_t n);
  static FilterBasis zernike(int64_t orders);
  static FilterBasis fourier_bessel(int64_t radial, int64_t angular);

  // One of the above by torch-harmonics' basis_type and kernel_shape.
  static FilterBasis named(std::string_view name, const std::vector<int64_t>& shape);

  // `size` functions of the user's own. They are called while a table is built, on the calling thread.
  // `isotropic` lists those that Normalization::Modal leaves their mean.
  static FilterBasis custom(int64_t size, PointFunction function, const std::vector<int64_t>& isotropic = {});
  static FilterBasis custom_batched(int64_t size, BatchFunction function,
                                    const std::vector<int64_t>& isotropic = {});

  // "custom" for the user's own.
  const std::string& name() const;
  const std::vector<int64_t>& shape() const;
  // K, the number of functions.
  int64_t size() const;
  const std::vector<bool>& isotropic() const;

  // The functions at the given places, before normalisation, as [place][k]. Zero where u > 1.
  std::vector<double> evaluate(std::span<const double> u, std::span<const double> phi,
                               Convention convention = kDefaultConvention) const;

 private:
  friend const detail::BasisDefinition& detail::definition_of(const FilterBasis& basis);
  explicit FilterBasis(detail::BasisDefinition definition);

  std::shared_ptr<const detail::BasisDefinition> definition_;
};

std::ostream& operator<<(std::ostream& stream, const FilterBasis& basis);

}  // namespace discosphere
