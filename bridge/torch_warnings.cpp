// Sends our warnings where LibTorch sends its own.
#include <discosphere/support/warning.h>

#include <c10/util/Exception.h>

namespace discosphere::detail {
namespace {

[[maybe_unused]] const bool kWarnsThroughTorch = [] {
  set_warning_handler([](const std::string& message) { TORCH_WARN(message); });
  return true;
}();

}  // namespace
}  // namespace discosphere::detail
