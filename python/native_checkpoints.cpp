// Checkpoints for discosphere._native.
#include "binding.h"

#include <discosphere/bridge/layer_record.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/checkpoint/atomic_file.h>
#include <discosphere/checkpoint/load_checks.h>
#include <discosphere/checkpoint/migration.h>
#include <discosphere/checkpoint/model_file.h>
#include <discosphere/checkpoint/takeover.h>
#include <discosphere/disco/plan.h>

#include <pybind11/functional.h>

#include <bit>

namespace discosphere::detail {
namespace {

using Name = std::optional<std::string>;
using HeldPlan = std::shared_ptr<Plan>;

std::string_view bytes_at(Memory memory) { return {std::bit_cast<const char*>(memory.first), memory.second}; }

// It may quote a file's name or content, which need not be UTF-8.
py::object message_of(const std::exception& error) {
  return py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
}

void write(const std::string& path, const std::map<std::string, std::pair<std::string, Numbers>>& tensors,
           const std::function<Memory(const std::string&)>& memory_of, const LayerDescriptions& layers) {
  TensorForms forms;
  for (const auto& [name, form] : tensors) forms[name] = {form.first, form.second};
  write_model(path, forms, [&](const std::string& name) { return bytes_at(memory_of(name)); }, layers);
}

std::map<std::string, HeldPlan> all_held(const NewPlans& plans) {
  std::map<std::string, HeldPlan> all;
  for (const auto& [name, plan] : plans) all[name] = held(plan);
  return all;
}

// `file` is absent for a pickle, whose tensors have the shapes `saved`.
std::pair<std::map<std::string, std::string>, std::map<std::string, HeldPlan>> load_steps(
    const ModelFile* file, const Shapes& saved, const Shapes& shapes, const LayerDescriptions& layers,
    const Name& convention) {
  const Contents pickle{saved, {}, {}};
  const LoadSteps steps =
      prepare_load(file ? file->contents() : pickle, shapes, layers, maybe(convention_named, convention));
  return {steps.sources, all_held(steps.plans)};
}

std::map<std::string, HeldPlan> plans_from_records(const std::map<std::string, std::string>& records,
                                                   const std::map<std::string, std::string>& tables,
                                                   const LayerDescriptions& layers) {
  Contents saved{{}, records, {}};
  for (const auto& [name, bytes] : tables) saved.tables[name] = from_bytes(bytes);
  return all_held(check_layers(saved, layers));
}

// Each candidate is two grids and a cutoff. Finds the first that gives this table. If none does, the first
// whose disks hold it takes it over.
std::optional<std::tuple<HeldPlan, size_t, std::string_view>> take_over(
    const std::vector<std::tuple<Grid, Grid, std::optional<double>>>& candidates, const FilterBasis& basis,
    std::string_view convention, bool transposed, const std::array<Memory, 4>& parts) {
  const ForeignTable foreign{doubles_at(parts[0]), doubles_at(parts[1]), doubles_at(parts[2]),
                             doubles_at(parts[3])};
  std::optional<std::tuple<HeldPlan, size_t, std::string_view>> taken;
  for (size_t i = 0; i < candidates.size(); ++i) {
    const auto& [in, out, cutoff] = candidates[i];
    StencilOptions options = resolve_stencil_options(
        in, out, basis, cutoff, std::nullopt, ZeroSupport::Legacy, convention_named(convention), transposed);
    const auto values = values_on_taps(options, foreign);
    if (!values) continue;
    if (!taken) taken = {held(ConvPlan::taken_over(options, *values)), i, name_of(options.normalization)};
    if (basis.name() == "custom") break;
    for (int mode = 0; mode <= static_cast<int>(Normalization::None); ++mode) {
      options.normalization = static_cast<Normalization>(mode);
      if (rebuilds(options, *values, torch_executor()))
        return {{held(ConvPlan::of(options)), i, name_of(options.normalization)}};
    }
  }
  return taken;
}

}  // namespace

void bind_checkpoints(py::module_& module) {
  py::class_<ModelFile>(module, "ModelFile")
      .def(py::init([](const std::string& path) {
        const py::gil_scoped_release without_gil;
        return std::make_unique<ModelFile>(path);
      }))
      .def_property_readonly("has_checksum", &ModelFile::has_checksum)
      .def_property_readonly("shapes", [](const ModelFile& file) { return file.contents().shapes; })
      .def_property_readonly("records", [](const ModelFile& file) { return file.contents().records; })
      .def("type_of", [](const ModelFile& file, const std::string& name) { return file.entry(name).type; })
      .def("read", [](const ModelFile& file, const std::string& name, Memory to) {
        require(to.second == file.entry(name).bytes, "tensor \"", name, "\" takes ", file.entry(name).bytes,
                " bytes, not ", to.second);
        file.read(name, std::bit_cast<void*>(to.first));
      });
  module.def("check_path", [](const std::string& path) { check_path(path); });
  module.def("is_pickle", &is_pickle);
  module.def("write_model", &write, WithoutGil());
  module.def("prepare_load", &load_steps, WithoutGil());
  module.def("record_of", &record_of, WithoutGil());
  module.def("check_layers", &plans_from_records, WithoutGil());
  module.def("take_over", &take_over, WithoutGil());
  module.def(
      "prepare_migration",
      [](const std::string& name, const LayerDescription& layer, const Name& convention,
         const Name& zero_support, bool owns_weights) {
        const Migration migration = prepare_migration(name, layer, maybe(convention_named, convention),
                                                      maybe(zero_support_named, zero_support), owns_weights);
        return std::tuple(migration.obstacle, held(migration.plan), migration.factors);
      },
      WithoutGil());

  // NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const std::system_error& error) {
      PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), message_of(error)).ptr());
    } catch (const std::invalid_argument& error) {
      PyErr_SetObject(PyExc_ValueError, message_of(error).ptr());
    }
  });
}

}  // namespace discosphere::detail
