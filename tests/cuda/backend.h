// Where the GPU tests run: simulated.cpp or device.cpp. Both also take over the operators' CPU kernels, which
// sends the tests of tests/layers through the GPU code as they are.
#pragma once

#include <discosphere/gpu/choices.h>

#include <c10/core/Device.h>

#include <array>
#include <functional>
#include <string_view>

namespace support {

namespace gpu = discosphere::detail::gpu;

// The operators that have GPU kernels.
inline constexpr std::array kGpuOperators{"disco_conv",
                                          "disco_conv_backward",
                                          "attention",
                                          "attention_with_dropout",
                                          "attention_backward",
                                          "attention_tangent",
                                          "masked_attention",
                                          "masked_attention_with_dropout",
                                          "masked_attention_backward",
                                          "masked_attention_tangent",
                                          "angle_functions",
                                          "hide",
                                          "project",
                                          "project_backward",
                                          "interpolate",
                                          "pool",
                                          "harmonics",
                                          "quadrature_weights"};

c10::Device gpu_device();

// Called once, before the tests.
void start_backend();

// Lets a slow back end leave out the thread blocks whose results a test does not read. Null for all again.
void need_only_blocks(const std::function<bool(int64_t block, int64_t blocks)>& needed);

// The most tensor memory that was held during `work`, beyond what was held before.
int64_t peak_gpu_bytes_of(const std::function<void()>& work);

// How gradients that upsample are summed: "vector" or "scalar" atomics, "gather", or as "planned". Tests
// start with the one that the environment variable DISCOSPHERE_TEST_SUMS names.
void choose_sums(std::string_view mode);

// "default", or the fused kernels wherever they apply, with the "fused" or the "folded" direct form, or those
// "planned" for a user with the switch on. Tests start with what DISCOSPHERE_TEST_KERNELS names.
void choose_kernels(std::string_view mode);

// PyTorch's flag. Tests start without it.
void allow_tf32(bool allow);
inline bool tf32_allowed = false;

}  // namespace support
