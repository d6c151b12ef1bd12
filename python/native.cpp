// discosphere._native: options in, specs out. Tensors never pass through here; they go to the registered
// operators.
#include "binding.h"

#include <discosphere/attention/neighborhood.h>
#include <discosphere/basis/band_areas.h>
#include <discosphere/basis/stencil_cache.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/disco/schedule.h>
#include <discosphere/distributed/split.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>
#include <discosphere/simd/instruction_set.h>
#include <discosphere/support/fixed_options.h>

#include <cstring>

namespace discosphere::detail {
namespace {

using Numbers = std::vector<int64_t>;

// pybind11 has no holder for a const object.
template <class T>
struct Held {
  std::shared_ptr<const T> object;
};

// Long arrays cross as copies of their bytes, so that neither side can outlive the other's memory.
py::bytearray to_bytes(std::span<const double> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

std::vector<double> from_bytes(std::string_view bytes) {
  std::vector<double> values(bytes.size() / sizeof(double));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(double));
  return values;
}

// With the warning that C++ would give, or an empty string.
std::pair<Grid, std::string> grid_from_rings(std::vector<double> colatitudes,
                                             const std::vector<double>& weights, int64_t nlon,
                                             double first_longitude) {
  check_colatitudes(colatitudes);
  const BandAreas bands = weights.empty() ? band_areas(colatitudes) : BandAreas{weights, ""};
  return {Grid::from_rings(std::move(colatitudes), bands.areas, nlon, first_longitude), bands.warning};
}

void bind_grid(py::module_& module) {
  py::class_<Grid>(module, "Grid")
      .def_static("named", &Grid::named)
      .def(
          "compute", [](const Grid& grid) { grid.weights(); }, WithoutGil())
      .def_static("from_rings", &grid_from_rings)
      .def_property_readonly("name", &Grid::name)
      .def_property_readonly("nlat", &Grid::nlat)
      .def_property_readonly("nlon", &Grid::nlon)
      .def_property_readonly("colatitudes", &Grid::colatitudes)
      .def_property_readonly("weights", &Grid::weights)
      .def_property_readonly("first_longitude", &Grid::first_longitude)
      .def("equals", &Grid::operator==);
}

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

void bind_filter_basis(py::module_& module) {
  py::class_<FilterBasis>(module, "FilterBasis")
      .def_static("named", &FilterBasis::named)
      .def_static("custom", &custom_basis)
      .def_property_readonly("name", &FilterBasis::name)
      .def_property_readonly("shape", &FilterBasis::shape)
      .def_property_readonly("isotropic", &FilterBasis::isotropic)
      .def("evaluate",
           [](const FilterBasis& basis, const std::vector<double>& u, const std::vector<double>& phi,
              std::string_view convention) { return basis.evaluate(u, phi, convention_named(convention)); });
}

StencilOptions table_options(const Grid& in, const Grid& out, const FilterBasis& basis,
                             std::optional<double> cutoff, const std::optional<std::string>& normalization,
                             std::string_view zero_support, std::string_view convention, bool transposed) {
  const py::gil_scoped_release without_gil;
  return resolve_stencil_options(
      in, out, basis, cutoff,
      normalization ? std::optional(normalization_named(*normalization)) : std::nullopt,
      zero_support_named(zero_support), convention_named(convention), transposed);
}

void bind_convolution(py::module_& module) {
  const auto is_stored = [](std::string_view spec) {
    return stencil_shape(spec).source != TableSource::Options;
  };
  py::class_<Table>(module, "Table")
      .def(py::init([=](const std::string& spec, std::string_view stored_values) {
        const py::gil_scoped_release without_gil;
        return Table{spec, is_stored(spec) ? shared_stencil(spec, from_bytes(stored_values), torch_executor())
                                           : nullptr};
      }))
      .def_readonly("spec", &Table::spec)
      .def_property_readonly("nbytes",
                             [](const Table& table) { return table.held ? table.held->bytes() : 0; })
      .def_property_readonly("is_stored", [=](const Table& table) { return is_stored(table.spec); })
      .def("__deepcopy__", [](const Table& table, const py::object& /*memo*/) { return table; })
      .def(
          "built", [](const Table& table) { return held_table(table.find(torch_executor())); }, WithoutGil())
      .def("values", [](const Table& table) { return to_bytes(table.find(torch_executor())->values); })
      .def(
          "plan",
          [](const Table& table, int64_t in, int64_t out, int64_t groups, std::string_view algorithm) {
            return describe(plan_for(*table.find(torch_executor()), checked_mixing(in, out, groups),
                                     algorithm_named(algorithm)));
          },
          WithoutGil());
  py::class_<StencilOptions>(module, "TableOptions")
      .def(py::init(&table_options))
      .def_readonly("cutoff", &StencilOptions::cutoff)
      .def_property_readonly("normalization",
                             [](const StencilOptions& options) { return name_of(options.normalization); })
      .def(
          "table", [](const StencilOptions& options) { return name_stencil(options, torch_executor()); },
          WithoutGil())
      .def("warnings", &table_warnings, WithoutGil());
  module.def("check_algorithm", [](std::string_view name) { algorithm_named(name); });
  module.def("check_groups",
             [](int64_t in, int64_t out, int64_t groups) { checked_mixing(in, out, groups); });
}

void bind_attention(py::module_& module) {
  using Disks = Held<Neighborhood>;
  py::class_<Disks>(module, "Neighborhood")
      .def_property_readonly("spec", [](const Disks& disks) { return disks.object->spec; })
      .def_property_readonly("cutoff", [](const Disks& disks) { return disks.object->cutoff; })
      .def("default_scale", [](const Disks& disks, int64_t channels, int64_t heads) {
        return disks.object->default_scale(channels, heads);
      });
  module.def(
      "local_neighborhood",
      [](const Grid& in, const Grid& out, std::optional<double> cutoff, std::string_view convention) {
        return Disks{local_neighborhood(in, out, cutoff, convention_named(convention))};
      },
      WithoutGil());
  module.def(
      "global_neighborhood",
      [](const Grid& in, const Grid& out, std::string_view convention) {
        return Disks{global_neighborhood(in, out, convention_named(convention))};
      },
      WithoutGil());
  module.def("check_attention_widths", &check_attention_widths);
  module.def("check_scale", &check_scale);
  module.def("check_dropout", &check_dropout);
}

PoolGrid pool_grid(const py::object& grid) {
  if (grid.is_none()) return std::nullopt;
  return py::isinstance<Grid>(grid) ? PoolGrid(grid.cast<Grid>()) : PoolGrid(grid.cast<std::string>());
}

void bind_resampling(py::module_& module) {
  module.def(
      "interpolation_spec",
      [](const Grid& in, const Grid& out, std::string_view mode) {
        return interpolation_spec(in, out, resample_mode_named(mode));
      },
      WithoutGil());
  module.def("pooling_spec", [](int64_t dimensions, const Numbers& size, const Numbers& stride,
                                const Numbers& padding, const py::object& grid) {
    return pooling_spec(dimensions, size, stride, padding, pool_grid(grid));
  });
  module.def(
      "pooled_grid",
      [](std::string_view spec, const Grid& input) { return shared_pooling(spec)->pooled_grid(input); },
      WithoutGil());
}

void bind_splits(py::module_& module) {
  using HeldSplit = Held<Split>;
  py::class_<HeldSplit>(module, "Split")
      .def(py::init([](const std::string& spec, int64_t polar_size, int64_t polar_rank, int64_t azimuth_size,
                       int64_t azimuth_rank) {
        const py::gil_scoped_release without_gil;
        return HeldSplit{
            shared_split(spec, {polar_size, polar_rank, azimuth_size, azimuth_rank}, torch_executor())};
      }))
      .def_property_readonly("nbytes", [](const HeldSplit& held) { return held.object->bytes(); })
      .def("__deepcopy__", [](const HeldSplit& held, const py::object& /*memo*/) { return held; })
      .def("__str__", [](const HeldSplit& held) { return describe(*held.object); });
  module.def("split_sizes", [](int64_t size, int64_t parts) { return split_sizes(size, parts); });
}

}  // namespace

// NOLINTNEXTLINE: the macro's expansion is not ours to change
PYBIND11_MODULE(_native, module) {
  listen_for_signals();
  bind_grid(module);
  bind_filter_basis(module);
  bind_convolution(module);
  bind_attention(module);
  bind_resampling(module);
  bind_splits(module);
  bind_checkpoints(module);
  module.attr("DEFAULT_CONVENTION") = name_of(kDefaultConvention);
  module.def("cutoff_warning", &cutoff_warning);
  module.def("fixed_option_warning", &fixed_option_warning);
  module.def("instruction_set", [] { return instruction_sets().front().name; });
}

}  // namespace discosphere::detail
