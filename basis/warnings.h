// Options that are probably mistakes, or whose results rounding decides. They are accepted, because trained
// models may rely on them. Each warning names the cause and the remedy; an empty one is none.
#pragma once

#include <discosphere/basis/stencil.h>

#include <string>
#include <vector>

namespace discosphere::detail {

// For a cutoff above π.
std::string cutoff_warning(double cutoff);

// Those of a convolution, none of them empty.
std::vector<std::string> table_warnings(const StencilOptions& options);

// torch-harmonics counts or drops the points on an anisotropic hat's edge as its rounding falls.
bool counts_points_on_edges(const StencilOptions& options);

}  // namespace discosphere::detail
