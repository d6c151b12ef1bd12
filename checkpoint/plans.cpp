#include <discosphere/checkpoint/plans.h>

#include <discosphere/attention/plan.h>
#include <discosphere/basis/spec_json.h>
#include <discosphere/disco/plan.h>
#include <discosphere/fields/fill_plan.h>
#include <discosphere/harmonics/plan.h>
#include <discosphere/harmonics/quadrature_plan.h>
#include <discosphere/resample/interpolation.h>
#include <discosphere/resample/pooling.h>

namespace discosphere::detail {

std::shared_ptr<const Plan> plan_of_any_kind(std::string_view json, std::span<const double> stored) {
  const Json fields = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  require(fields.contains("kind"), "spec does not describe a whole layer; take it from one");
  if (fields["kind"] == "disco") return ConvPlan::of(json, stored);
  if (fields["kind"] == "attention") return attention_plan(json);
  if (fields["kind"] == "pool") return pool_plan(json);
  if (fields["kind"] == "fill") return plan_of_json<FillPlan>(json);
  if (fields["kind"] == "harmonics") return plan_of_json<HarmonicPlan>(json);
  if (fields["kind"] == "quadrature") return plan_of_json<QuadraturePlan>(json);
  return interpolation_plan(json);
}

}  // namespace discosphere::detail
