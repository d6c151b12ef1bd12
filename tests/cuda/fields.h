// Fields on the GPU under test.
#pragma once

#include "../layers/support.h"
#include "backend.h"

#include <array>

namespace support {

inline constexpr std::array kTypes{at::kFloat, at::kDouble, at::kBFloat16, at::kHalf};

// As for the CPU kernels. The 16-bit ones are the worst case of one rounding, and TF32's that of its two
// factors.
inline double tolerance_of(at::ScalarType type) {
  if (type == at::kDouble) return 1e-12;
  if (type == at::kFloat) return tf32_allowed ? 0x1p-10 : 2e-6;
  return type == at::kBFloat16 ? 0x1p-8 : 0x1p-11;
}

// A dense, channels-last copy on the GPU, which ends with its allocation. If not `aligned`, it starts one
// element past a 16-byte boundary.
inline Tensor placed(const Tensor& field, bool aligned = true) {
  const int64_t offset = aligned ? 0 : 1;
  return torch::empty({offset + field.numel()}, field.options().device(gpu_device()))
      .slice(0, offset)
      .view({field.size(0), field.size(2), field.size(3), field.size(1)})
      .permute({0, 3, 1, 2})
      .copy_(field);
}

// Runs a function of GPU fields on CPU ones, differentiably.
inline Function on_gpu(const Function& function, bool aligned = true) {
  return [=](const Tensors& fields) {
    Tensors moved;
    for (const Tensor& field : fields) moved.push_back(placed(field, aligned));
    return function(moved).cpu();
  };
}

}  // namespace support
