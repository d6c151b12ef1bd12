#include "backend.h"

#include "../support/expect.h"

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

void choose_sums(std::string_view mode) {
  discosphere::detail::require(mode == "vector" || mode == "scalar" || mode == "gather" || mode == "planned",
                               "DISCOSPHERE_TEST_SUMS is ", mode,
                               "; expected vector, scalar, gather or planned");
  gpu::Choices choices = gpu::current_choices();
  choices.sums = mode == "scalar" ? gpu::GradientSums::ScalarAtomics : gpu::GradientSums::VectorAtomics;
  if (mode == "planned") choices.sums.reset();
  gpu::set_choices(choices);
  at::globalContext().setDeterministicAlgorithms(mode == "gather", /*warn_only=*/false);
}

void choose_kernels(std::string_view mode) {
  discosphere::detail::require(mode == "default" || mode == "fused" || mode == "folded" || mode == "planned",
                               "DISCOSPHERE_TEST_KERNELS is ", mode,
                               "; expected default, fused, folded or planned");
  gpu::Choices choices;
  choices.sums = gpu::current_choices().sums;
  choices.fused_kernels = mode != "default";
  if (mode == "fused" || mode == "folded") {
    choices.direct_form = mode == "fused" ? gpu::DirectForm::Fused : gpu::DirectForm::Folded;
    choices.own_fft = choices.tiled_attention = true;
    choices.fused_modes = mode == "fused";
  }
  gpu::set_choices(choices);
}

void allow_tf32(bool allow) {
  at::globalContext().setFloat32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL,
                                          allow ? at::Float32Precision::TF32 : at::Float32Precision::IEEE);
  tf32_allowed = allow;
}

}  // namespace support
