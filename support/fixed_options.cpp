#include <discosphere/support/fixed_options.h>

#include <discosphere/support/warning.h>

namespace discosphere::detail {

std::string fixed_option_warning(const std::string& name) {
  return name +
         " is fixed when a layer is built, and assigning to it rebuilds neither the layer's table nor its "
         "parameters. Build a new layer with that value";
}

void warn_of_fixed_option(const char* name) { warn(fixed_option_warning(name)); }

}  // namespace discosphere::detail
