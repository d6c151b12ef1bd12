#include "backend.h"

#include "../support/expect.h"

namespace support {
namespace {

class Backend : public testing::EmptyTestEventListener {
  void OnEnvironmentsSetUpStart(const testing::UnitTest& /*tests*/) override {
    cpu_kernels_in_use = false;
    start_backend();
  }

  void OnTestStart(const testing::TestInfo& /*test*/) override {
    const auto setting = [](const char* name, const char* otherwise) {
      const char* const value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
      return value != nullptr ? value : otherwise;
    };
    choose_kernels(setting("DISCOSPHERE_TEST_KERNELS", "default"));
    choose_sums(setting("DISCOSPHERE_TEST_SUMS", "vector"));
    allow_tf32(false);
  }
};

[[maybe_unused]] const bool registered = [] {
  testing::UnitTest::GetInstance()->listeners().Append(new Backend);
  return true;
}();

}  // namespace
}  // namespace support
