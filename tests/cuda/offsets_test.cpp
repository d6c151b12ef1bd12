// Fields so large that offsets into them overflow 32 bits.
#include "attention_check.h"
#include "conv_check.h"

#define SKIP_IF_OUT_OF_MEMORY(statement)                                               \
  try {                                                                                \
    statement;                                                                         \
  } catch (const c10::OutOfMemoryError&) {                                             \
    GTEST_SKIP() << "this GPU has too little memory for fields of over 2^31 elements"; \
  }

namespace {

using namespace support;

// Of bfloat16, uninitialised and with more than 2³¹ elements. The simulator never touches most of it.
Tensor huge_field(at::IntArrayRef shape) {
  Tensor field =
      torch::empty(shape, at::device(gpu_device()).dtype(at::kBFloat16), at::MemoryFormat::ChannelsLast);
  EXPECT_GT(field.numel(), int64_t{1} << 31);
  return field;
}

// A depthwise layer on the last rings, where a few channels alone must give the same as among all.
void check_last_rings() {
  const Grid grid = Grid::equiangular(16385, 128);
  const auto plan = plan_of({grid, grid, "zernike", {1}, 1e-5});
  const auto last = [](const Tensor& field) { return field.slice(2, -2); };
  const Tensor weight = torch::randn({1032, 1, 1}, at::kBFloat16).to(gpu_device());
  const Tensor input = huge_field({1, 1032, 16385, 128});
  last(input).normal_();
  const Tensor few = torch::empty({1, 8, 16385, 128}, input.options(), at::MemoryFormat::ChannelsLast);
  last(few).copy_(last(input).slice(1, -8));

  Schedule schedule;
  schedule.forward.direct = {16383};
  schedule.forward.spectral = {16384};
  const auto convolve = [&](const Tensor& field) {
    gpu::TensorPass pass({*plan, field.size(1), schedule}, false, field);
    pass.target = torch::empty(field.sizes(), field.options(), at::MemoryFormat::ChannelsLast);
    last(pass.target).fill_(NAN);
    pass.weight = weight.slice(0, -field.size(1));
    execute(pass, false);
    return last(pass.target).slice(1, -8).cpu();
  };
  const Tensor actual = convolve(input);
  const Tensor expected = convolve(few);
  for (const int64_t ring : {0, 1}) {
    EXPECT_GT(expected.select(2, ring).abs().max().item<double>(), 0);
    EXPECT_TRUE(near(actual.select(2, ring), expected.select(2, ring), tolerance_of(at::kBFloat16)));
  }
}

TEST(GpuOffsets, ConvolutionPast2To31) { SKIP_IF_OUT_OF_MEMORY(check_last_rings()) }

// The last sample of a huge batch, which starts at element 2³¹, must give the same as it does alone.
constexpr int64_t kHugeBatch = (1 << 17) + 1;
const Grid kHugeGrid = Grid::equiangular(4, 64);

void check_last_sample(const Function& function, size_t arguments,
                       const std::function<bool(int64_t, int64_t)>& needed) {
  const Tensor field = huge_field({kHugeBatch, 64, 4, 64});
  const Tensor alone = field.slice(0, -1).normal_().clone();
  const Tensors expected = with_gradients(function, Tensors(arguments, alone), alone);
  need_only_blocks(needed);
  const Tensors actual = with_gradients(function, Tensors(arguments, field), field);
  need_only_blocks(nullptr);
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(actual[i].slice(0, -1).equal(expected[i])) << i;
}

TEST(GpuOffsets, AttentionPast2To31) {
  const auto needed = [](int64_t block, int64_t /*blocks*/) { return block % kHugeBatch == kHugeBatch - 1; };
  SKIP_IF_OUT_OF_MEMORY(check_last_sample(local_attention(kHugeGrid, kHugeGrid, 0.1, 1, kScale), 3, needed))
}

TEST(GpuOffsets, ResamplingPast2To31) {
  const auto needed = [](int64_t block, int64_t blocks) { return block >= blocks - blocks / kHugeBatch; };
  const Grid turned = Grid::from_rings(kHugeGrid.colatitudes(), {}, 64, 0.04);
  const auto resample = [&](const Tensors& t) {
    return ds::resample(t[0], ds::ResampleOptions(kHugeGrid, turned));
  };
  SKIP_IF_OUT_OF_MEMORY(check_last_sample(resample, 1, needed))
}

}  // namespace
