// The tests' choices among the GPU's kernels.
#include "backend.h"

#include <discosphere/support/require.h>

#include <ATen/Context.h>

namespace support {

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
