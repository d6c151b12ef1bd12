// Compares the GPU's neighbourhood attention with the oracle.
#pragma once

#include "../layers/dense.h"
#include "fields.h"

namespace support {

inline constexpr double kScale = 0.37;

struct Widths {
  int64_t heads;
  int64_t key;  // per head
  int64_t value;
};

inline Function local_attention(const Grid& in, const Grid& out, double cutoff, int64_t heads, double scale) {
  const auto options = ds::AttentionFuncOptions(in, out).num_heads(heads).scale(scale).cutoff(cutoff);
  return [=](const Tensors& t) { return ds::neighborhood_attention(t[0], t[1], t[2], options); };
}

// `types` are the first so many of kTypes, and with tiled kernels bfloat16 in any case. `mean` is the keys'
// and values'. A `level` replaces the first channel of the queries and keys, and so shifts every score.
inline void check_attention(const Grid& in, const Grid& out, double cutoff, Widths widths, size_t types = 2,
                            double mean = 0, std::optional<double> level = {}) {
  const double scale = kScale / std::sqrt(std::max(static_cast<double>(widths.key) / 8, 1.0));
  const Function dense = dense_softmax_attention(dense_measure(in, out, cutoff), widths.heads, scale);
  for (const at::ScalarType type :
       std::span(kTypes).first(gpu::current_choices().fused_kernels ? std::max<size_t>(types, 3) : types)) {
    // The tiled kernels take neither.
    if (gpu::current_choices().fused_kernels &&
        (type == at::kDouble || (type == at::kFloat && !tf32_allowed)))
      continue;
    const bool aligned = torch::rand({}).item<double>() < 0.6;
    SCOPED_TRACE(c10::str(in, " -> ", out, ", widths ", widths.key, ", ", widths.value, ", ", type,
                          aligned ? "" : ", unaligned"));
    const Tensors inputs{random_field(2, widths.heads * widths.key, out, type),
                         random_field(2, widths.heads * widths.key, in, type) + mean,
                         random_field(2, widths.heads * widths.value, in, type) + mean};
    if (level) {
      inputs[0].select(1, 0).fill_(*level);
      inputs[1].select(1, 0).fill_(std::abs(*level));
    }
    const Tensor grad = random_field(2, widths.heads * widths.value, out, type);
    if (type == at::kFloat && tf32_allowed && (mean != 0 || level)) {
      // Rounding such inputs to TF32 would hide every other error. float16 has the same digits.
      for (const Tensor& field : {inputs[0], inputs[1], inputs[2], grad}) field.copy_(field.to(at::kHalf));
    }
    const Tensors actual =
        with_gradients(on_gpu(local_attention(in, out, cutoff, widths.heads, scale), aligned), inputs, grad);
    const Tensors expected = with_gradients(dense, in_float64(inputs), grad);
    EXPECT_TRUE(near(actual[0], expected[0], tolerance_of(type)));
    EXPECT_TRUE(near(actual[3], expected[3], tolerance_of(type)));
    // These two hold a difference of nearly equal numbers wherever one key dominates.
    EXPECT_TRUE(near(actual[1], expected[1], 2 * tolerance_of(type)));
    EXPECT_TRUE(near(actual[2], expected[2], 2 * tolerance_of(type)));
  }
}

}  // namespace support
