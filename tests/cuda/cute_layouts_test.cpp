// The simulator's fragment layouts against those of CuTe, NVIDIA's own description of the same instructions.
#include "simulator_kernels.h"

#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>

#include <random>

namespace support {
namespace {

using simulator::Fragment;

// A lane's registers. CuTe's layouts map a lane and the number of a value to a place in a column-major
// matrix.
template <class T, class Layout>
auto fragment_of(const std::vector<float>& matrix, Layout layout, int lane) {
  std::array<T, cute::size<1>(Layout())> values{};
  for (int i = 0; i < std::ssize(values); ++i) values[i] = gpu::narrow<T>(matrix.at(layout(lane, i)));
  return values;
}

template <class T, class Instruction>
bool product_agrees() {
  using Traits = cute::MMA_Traits<Instruction>;
  constexpr int kRows = cute::size<0>(typename Traits::Shape_MNK());
  constexpr int kColumns = cute::size<1>(typename Traits::Shape_MNK());
  constexpr int kDepth = cute::size<2>(typename Traits::Shape_MNK());
  std::mt19937 random;
  const auto integers = [&](int count) {  // small enough to be exact in every type
    std::vector<float> numbers(count);
    for (float& number : numbers) number = static_cast<float>(random() % 201) - 100;
    return numbers;
  };
  const std::vector<float> a = integers(kRows * kDepth);
  const std::vector<float> b = integers(kColumns * kDepth);
  const std::vector<float> c = integers(kRows * kColumns);
  std::vector<float> expected = c;
  for (int i = 0; i < kRows * kColumns; ++i) {
    for (int k = 0; k < kDepth; ++k) expected[i] += a[i % kRows + k * kRows] * b[i / kRows + k * kColumns];
  }

  int right_lanes = 0;
  run_threads([&](int lane, float* /*shared*/) {
    const auto a_words = std::bit_cast<gpu::Words>(fragment_of<T>(a, typename Traits::ALayout(), lane));
    const auto [first, second] =
        std::bit_cast<std::array<uint32_t, 2>>(fragment_of<T>(b, typename Traits::BLayout(), lane));
    auto sums = fragment_of<float>(c, typename Traits::CLayout(), lane);
    gpu::multiply_matrices<T>(sums.data(), a_words, first, second);
    right_lanes += sums == fragment_of<float>(expected, typename Traits::CLayout(), lane) ? 1 : 0;
  });
  return right_lanes == gpu::kWarpSize;
}

// The layouts of a copy count bits. Each 16-bit number holds its own place, and the rows lie in no order.
template <class Instruction>
bool load_agrees(bool transposed) {
  using Traits = cute::Copy_Traits<Instruction>;
  using Numbers = std::array<uint16_t, 8>;
  const auto places = [](auto layout, int lane) {
    Numbers numbers{};
    for (int i = 0; i < std::ssize(numbers); ++i) numbers[i] = layout(lane, 16 * i) / 16;
    return numbers;
  };
  int right_lanes = 0;
  run_threads([&](int lane, float* shared) {
    float* const row = shared + lane * 13 % 64 * 4;
    gpu::store_128(row, std::bit_cast<gpu::Bits128>(places(typename Traits::SrcLayout(), lane)));
    gpu::barrier();
    const gpu::Words words = transposed ? gpu::load_transposed_matrices(row) : gpu::load_matrices(row);
    right_lanes += std::bit_cast<Numbers>(words) == places(typename Traits::DstLayout(), lane) ? 1 : 0;
  });
  return right_lanes == gpu::kWarpSize;
}

using CuteLayouts = Simulated;

TEST_F(CuteLayouts, ProductsAgreeUnlessAFaultIsPlanted) {
  for (const Fragment wrong : {Fragment::None, Fragment::A, Fragment::B, Fragment::Sums}) {
    SCOPED_TRACE(static_cast<int>(wrong));
    simulator::settings().wrong_layout = wrong;
    const bool right = wrong == Fragment::None;
    EXPECT_EQ((product_agrees<gpu::BFloat16, cute::SM80_16x8x16_F32BF16BF16F32_TN>()), right);
    EXPECT_EQ((product_agrees<gpu::Float16, cute::SM80_16x8x16_F32F16F16F32_TN>()), right);
    EXPECT_EQ((product_agrees<float, cute::SM80_16x8x8_F32TF32TF32F32_TN>()), right);
  }
}

TEST_F(CuteLayouts, LoadsAgreeUnlessAFaultIsPlanted) {
  for (const Fragment wrong : {Fragment::None, Fragment::Load, Fragment::TransposedLoad}) {
    simulator::settings().wrong_layout = wrong;
    EXPECT_EQ(load_agrees<cute::SM75_U32x4_LDSM_N>(false), wrong != Fragment::Load);
    EXPECT_EQ(load_agrees<cute::SM75_U16x8_LDSM_T>(true), wrong != Fragment::TransposedLoad);
  }
}

}  // namespace
}  // namespace support
