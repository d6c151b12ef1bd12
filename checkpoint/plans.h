// For code that gets a spec of any kind.
#pragma once

#include <discosphere/basis/plan.h>

namespace discosphere::detail {

// `stored` has the values of a table that the spec cannot rebuild, unless its plan is alive.
std::shared_ptr<const Plan> plan_of_any_kind(std::string_view json, std::span<const double> stored = {});

}  // namespace discosphere::detail
