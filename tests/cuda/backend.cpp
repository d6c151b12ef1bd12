#include "backend.h"

#include "../support/expect.h"

#include <discosphere/bridge/cuda/call.h>
#include <discosphere/support/require.h>

#include <ATen/Context.h>

namespace support {
namespace {

class Backend : public testing::EmptyTestEventListener {
  void OnEnvironmentsSetUpStart(const testing::UnitTest& /*tests*/) override {
    cpu_kernels_in_use = false;
    start_backend();
  }

  void OnTestStart(const testing::TestInfo& /*test*/) override {
    const char* const mode = std::getenv("DISCOSPHERE_TEST_SUMS");  // NOLINT(concurrency-mt-unsafe)
    choose_sums(mode != nullptr ? mode : "vector");
  }
};

[[maybe_unused]] const bool registered = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new Backend);
  return true;
}();

}  // namespace

void choose_sums(std::string_view mode) {
  discosphere::detail::require(mode == "vector" || mode == "scalar" || mode == "gather",
                               "DISCOSPHERE_TEST_SUMS is ", mode, "; expected vector, scalar or gather");
  discosphere::detail::gpu::force_scalar_atomics(mode == "scalar");
  at::globalContext().setDeterministicAlgorithms(mode == "gather", /*warn_only=*/false);
}

}  // namespace support
