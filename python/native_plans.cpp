// Plans for discosphere._native: options in, plans and descriptions of layers out.
#include "binding.h"

#include <discosphere/attention/description.h>
#include <discosphere/attention/torch/printed_plan.h>
#include <discosphere/basis/warnings.h>
#include <discosphere/checkpoint/plans.h>
#include <discosphere/disco/description.h>
#include <discosphere/disco/torch/printed_plan.h>
#include <discosphere/distributed/split.h>
#include <discosphere/fields/fill_plan.h>
#include <discosphere/fields/wind_plan.h>
#include <discosphere/harmonics/description.h>
#include <discosphere/harmonics/quadrature_plan.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>
#include <discosphere/support/clear_cache.h>

namespace discosphere::detail {
namespace {

template <class P>
using PlanClass = py::class_<P, Plan, std::shared_ptr<P>>;

void bind_descriptions(py::module_& module) {
  py::class_<ParameterSpec>(module, "ParameterSpec")
      .def_readonly("name", &ParameterSpec::name)
      .def_readonly("present", &ParameterSpec::present)
      .def_readonly("shape", &ParameterSpec::shape)
      .def_readonly("values", &ParameterSpec::values)
      .def_property_readonly("start", [](const ParameterSpec& parameter) {
        return std::array{"given", "normal", "uniform"}[static_cast<size_t>(parameter.start)];
      });
  py::class_<LayerDescription>(module, "LayerDescription")
      .def(py::init([](const std::shared_ptr<Plan>& plan) { return LayerDescription{plan}; }))
      .def_readonly("parameters", &LayerDescription::parameters)
      .def_readonly("rescaled", &LayerDescription::rescaled)
      .def_readwrite("converted", &LayerDescription::converted);
}

StencilOptions table_options(const Grid& in, const Grid& out, const FilterBasis& basis,
                             std::optional<double> cutoff, const std::optional<std::string>& normalization,
                             std::string_view zero_support, std::string_view convention, bool transposed) {
  const py::gil_scoped_release without_gil;
  return resolve_stencil_options(in, out, basis, cutoff, maybe(normalization_named, normalization),
                                 zero_support_named(zero_support), convention_named(convention), transposed);
}

void bind_convolution(py::module_& module) {
  PlanClass<ConvPlan>(module, "ConvPlan")
      .def_property_readonly("convention",
                             [](const ConvPlan& plan) { return name_of(plan.spec.options.convention); })
      .def_property_readonly("zero_support",
                             [](const ConvPlan& plan) { return name_of(plan.spec.options.zero_support); })
      .def("describe",
           [](const std::shared_ptr<ConvPlan>& plan, int64_t in, int64_t out, int64_t groups, bool bias,
              const std::vector<std::string>& defaults) {
             return describe_conv(plan, in, out, groups, bias, defaults);
           })
      .def(
          "schedule",
          [](const ConvPlan& plan, int64_t in, int64_t out, int64_t groups, std::string_view algorithm,
             const std::string& device, const std::string& type) {
            return printed_plan({device, type}, plan, checked_mixing(in, out, groups),
                                algorithm_named(algorithm));
          },
          WithoutGil());
  py::class_<StencilOptions>(module, "TableOptions")
      .def(py::init(&table_options))
      .def_readonly("cutoff", &StencilOptions::cutoff)
      .def_property_readonly("normalization",
                             [](const StencilOptions& options) { return name_of(options.normalization); })
      .def(
          "plan", [](const StencilOptions& options) { return held(ConvPlan::of(options)); }, WithoutGil())
      .def("warnings", &table_warnings, WithoutGil());
  module.def("check_algorithm", [](std::string_view name) { algorithm_named(name); });
  module.def("check_groups",
             [](int64_t in, int64_t out, int64_t groups) { checked_mixing(in, out, groups); });
}

void bind_attention(py::module_& module) {
  PlanClass<AttentionPlan>(module, "AttentionPlan")
      .def_property_readonly("cutoff", [](const AttentionPlan& plan) { return plan.spec.cutoff.value_or(0); })
      .def_property_readonly("convention",
                             [](const AttentionPlan& plan) { return name_of(plan.spec.convention); })
      .def("default_scale", &AttentionPlan::default_scale)
      .def("gpu_plan",
           [](const AttentionPlan& plan, int64_t heads, int64_t keys, int64_t values,
              const std::string& device, const std::string& type) {
             return gpu_attention_plan({device, type}, plan, heads, keys, values);
           })
      .def("describe", [](const std::shared_ptr<AttentionPlan>& plan, int64_t in, int64_t keys, int64_t out,
                          int64_t heads, bool bias, bool qk_norm, bool learns_scale,
                          const std::vector<double>& scale, const std::vector<std::string>& defaults) {
        return describe_attention(plan, {in, keys, out, heads, bias, qk_norm, learns_scale, scale}, defaults);
      });
  module.def(
      "local_attention_plan",
      [](const Grid& in, const Grid& out, std::optional<double> cutoff, std::string_view convention) {
        return held(attention_plan(AttentionSpec::local(in, out, cutoff, convention_named(convention))));
      },
      WithoutGil());
  module.def(
      "global_attention_plan",
      [](const Grid& in, const Grid& out, std::string_view convention) {
        return held(attention_plan({in, out, std::nullopt, convention_named(convention)}));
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
  PlanClass<PoolPlan>(module, "PoolPlan").def("pooled_grid", &PoolPlan::pooled_grid, WithoutGil());
  module.def(
      "interpolation_plan",
      [](const Grid& in, const Grid& out, std::string_view mode) {
        return std::shared_ptr<Plan>(held(interpolation_plan({in, out, resample_mode_named(mode)})));
      },
      WithoutGil());
  module.def("pool_plan", [](int64_t dimensions, const Numbers& size, const Numbers& stride,
                             const Numbers& padding, const py::object& grid) {
    return held(pool_plan(PoolSpec::of(dimensions, size, stride, padding, pool_grid(grid))));
  });
}

void bind_fields(py::module_& module) {
  PlanClass<FillPlan>(module, "FillPlan").def("prepare", &FillPlan::prepare, WithoutGil());
  module.def(
      "fill_plan",
      [](const Grid& grid, double cutoff) { return held(plan_of_spec<FillPlan>({grid, cutoff})); },
      WithoutGil());
  module.def("wind_spec", [](const Grid& grid) { return WindSpec{grid}.to_json(); });
}

void bind_harmonics(py::module_& module) {
  using Counts = std::pair<int64_t, int64_t>;
  PlanClass<HarmonicPlan>(module, "HarmonicPlan")
      .def_property_readonly("lmax", [](const HarmonicPlan& plan) { return plan.spec.truncation.lmax; })
      .def_property_readonly("mmax", [](const HarmonicPlan& plan) { return plan.spec.truncation.mmax; })
      .def(
          "prepare", [](const HarmonicPlan& plan) { plan.legendre(); }, WithoutGil())
      .def("dense_table", [](const HarmonicPlan& plan) { return to_bytes(plan.dense_table()); })
      .def("describe", [](const std::shared_ptr<HarmonicPlan>& plan,
                          Counts given) { return describe_transform(plan, {given.first, given.second}); })
      .def("describe_conv",
           [](const std::shared_ptr<HarmonicPlan>& plan, int64_t in, int64_t out, int64_t groups, bool bias) {
             return describe_spectral_conv(plan, in, out, groups, bias);
           });
  module.def(
      "harmonic_plan",
      [](const Grid& grid, Counts given, std::string_view norm, bool csphase, bool inverse, bool vector,
         std::string_view convention) {
        const Convention release = convention_named(convention);
        return held(
            plan_of_spec<HarmonicPlan>({grid, resolve_truncation(grid, {given.first, given.second}, release),
                                        harmonic_norm_named(norm), csphase, inverse, vector, release}));
      },
      WithoutGil());
  module.def("shared_degrees",
             [](const Grid& in, const Grid& out, int64_t given, std::string_view convention) {
               return resolve_shared_degrees(in, out, given, convention_named(convention));
             });
  module.def("check_spectral_groups", &check_spectral_groups);
  module.def(
      "quadrature_plan",
      [](const Grid& grid, bool normalize) {
        return std::shared_ptr<Plan>(held(plan_of_spec<QuadraturePlan>({grid, normalize})));
      },
      WithoutGil());
}

void bind_splits(py::module_& module) {
  py::class_<Split, std::shared_ptr<Split>>(module, "Split")
      .def_property_readonly("nbytes", [](const Split& split) { return split.bytes(); })
      .def("__deepcopy__", [](const py::object& split, const py::object& /*memo*/) { return split; })
      .def("__str__", [](const Split& split) { return describe(split); });
  module.def(
      "split",
      [](const Plan& whole, int64_t polar_size, int64_t polar_rank, int64_t azimuth_size,
         int64_t azimuth_rank) {
        return held(shared_split(whole.json, {polar_size, polar_rank, azimuth_size, azimuth_rank}));
      },
      WithoutGil());
  module.def("split_sizes", [](int64_t size, int64_t parts) { return split_sizes(size, parts); });
}

}  // namespace

void bind_plans(py::module_& module) {
  py::class_<Plan, std::shared_ptr<Plan>>(module, "Plan")
      .def_readonly("json", &Plan::json)
      .def_property_readonly("nbytes", [](const Plan& plan) { return plan.bytes(); })
      .def("stored_values", [](const Plan& plan) { return to_bytes(plan.stored_values()); })
      // As None, for a subclass that pickles its whole __dict__: the layer's spec is the saved form.
      .def("__reduce__", [](const Plan&) { return py::make_tuple(py::type::of(py::none()), py::tuple()); })
      .def("__deepcopy__", [](const py::object& plan, const py::object& /*memo*/) { return plan; });
  module.def(
      "plan_of_any_kind",
      [](std::string_view json, std::string_view stored) {
        return held(plan_of_any_kind(json, from_bytes(stored)));
      },
      WithoutGil());
  module.def(
      "pair_count", [](std::string_view json) { return plan_of_any_kind(json)->pair_count(); }, WithoutGil());
  module.def("clear_cache", &clear_cache, WithoutGil());
  bind_descriptions(module);
  bind_convolution(module);
  bind_attention(module);
  bind_resampling(module);
  bind_fields(module);
  bind_harmonics(module);
  bind_splits(module);
}

}  // namespace discosphere::detail
