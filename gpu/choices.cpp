#include <discosphere/gpu/choices.h>

#include <discosphere/support/fork.h>
#include <discosphere/support/require.h>

#include <cstdlib>
#include <mutex>
#include <string_view>

namespace discosphere::detail::gpu {
namespace {

struct Store {
  ForkSafeMutex mutex;
  std::optional<Choices> choices;
};

Store& store() {
  static Store instance;
  return instance;
}

}  // namespace

Choices choices_from_environment() {
  const char* const text = std::getenv("DISCOSPHERE_FUSED_KERNELS");  // NOLINT(concurrency-mt-unsafe)
  const std::string_view value = text != nullptr ? text : "";
  require(value.empty() || value == "0" || value == "1", "DISCOSPHERE_FUSED_KERNELS is \"", value,
          "\"; expected 0 or 1");
  Choices choices;
  choices.fused_kernels = value == "1";
  return choices;
}

Choices current_choices() {
  Store& shared = store();
  const std::scoped_lock lock(shared.mutex);
  if (!shared.choices) shared.choices = choices_from_environment();
  return *shared.choices;
}

void set_choices(const Choices& choices) {
  const std::scoped_lock lock(store().mutex);
  store().choices = choices;
}

}  // namespace discosphere::detail::gpu
