// Where the GPU tests run: simulated.cpp or device.cpp. Both also take over the operators' CPU kernels, which
// sends the tests of tests/layers through the GPU code as they are.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <string_view>

namespace support {

c10::Device gpu_device();

// Called once, before the tests.
void start_backend();

// Lets a slow back end leave out the thread blocks whose results a test does not read. Null for all again.
void need_only_blocks(const std::function<bool(int64_t block, int64_t blocks)>& needed);

// How gradients that upsample are summed: "vector" or "scalar" atomics, or "gather". Tests start with the one
// that the environment variable DISCOSPHERE_TEST_SUMS names.
void choose_sums(std::string_view mode);

}  // namespace support
