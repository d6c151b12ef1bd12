// discosphere._native: options in, plans out. Tensors never pass through here; they go to the registered
// operators.
#include "binding.h"

#include <discosphere/basis/basis_functions.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/simd/instruction_set.h>
#include <discosphere/support/fixed_options.h>

namespace discosphere::detail {
namespace {

// `fill(u, phi, values)` gets three bytearrays of doubles, and writes into the last.
FilterBasis custom_basis(int64_t size, const py::function& fill, const Numbers& isotropic) {
  const auto call = [fill](std::span<const double> u, std::span<const double> phi, std::span<double> values) {
    const py::gil_scoped_acquire gil;
    const py::bytearray result = to_bytes(values);
    fill(to_bytes(u), to_bytes(phi), result);
    std::ranges::copy(from_bytes(result.cast<std::string_view>()), values.begin());
  };
  return FilterBasis::custom_batched(size, call, isotropic);
}

// A built-in basis as [place][k], and whether the place lies in that function's own support.
std::pair<std::vector<double>, std::vector<uint8_t>> evaluate_on_disk(const FilterBasis& basis,
                                                                      const std::vector<double>& r,
                                                                      const std::vector<double>& phi,
                                                                      double radius,
                                                                      std::string_view convention) {
  const BasisEvaluator evaluate =
      definition_of(basis).evaluator(radius, rules_of(convention_named(convention)));
  const auto size = static_cast<size_t>(basis.size());
  std::vector<double> values(r.size() * size);
  std::vector<uint8_t> own(values.size(), 1);
  for (size_t n = 0; n < r.size(); ++n) evaluate(r[n], phi.at(n), &values[n * size], &own[n * size]);
  return {std::move(values), std::move(own)};
}

void bind_filter_basis(py::module_& module) {
  py::class_<FilterBasis>(module, "FilterBasis")
      .def_static("named", &FilterBasis::named)
      .def_static("custom", &custom_basis)
      .def_property_readonly("name", &FilterBasis::name)
      .def_property_readonly("shape", &FilterBasis::shape)
      .def_property_readonly("isotropic", &FilterBasis::isotropic)
      .def("evaluate_on_disk", &evaluate_on_disk, WithoutGil())
      .def("evaluate",
           [](const FilterBasis& basis, const std::vector<double>& u, const std::vector<double>& phi,
              std::string_view convention) { return basis.evaluate(u, phi, convention_named(convention)); });
}

}  // namespace

// NOLINTNEXTLINE: the macro's expansion is not ours to change
PYBIND11_MODULE(_native, module) {
  listen_for_signals();
  bind_grids(module);
  bind_filter_basis(module);
  bind_plans(module);
  bind_checkpoints(module);
  module.attr("DEFAULT_CONVENTION") = name_of(kDefaultConvention);
  module.def("cutoff_warning", &cutoff_warning);
  module.def("fixed_option_warning", &fixed_option_warning);
  module.def("instruction_set", [] { return instruction_sets().front().name; });
}

}  // namespace discosphere::detail
