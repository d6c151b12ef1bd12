// The simulator's matrix instructions and asynchronous copies, on planted faults. cute_layouts_test.cpp
// checks where their numbers go.
#include "simulator_kernels.h"

#include <numeric>

namespace support {
namespace {

using SimulatedCopies = Simulated;
using SimulatedMatrices = Simulated;
using SimulatedCopiesDeathTest = Simulated;
using SimulatedMatricesDeathTest = Simulated;

// Each thread copies four numbers, and reads those of the thread `distance` further on. Returns how many
// threads find NaN.
int read_copies(bool with_barrier, int distance) {
  std::vector<float> numbers(4 * 64);
  std::iota(numbers.begin(), numbers.end(), 0.0F);
  int nans = 0;
  run_threads<64>([&](int thread, float* shared) {
    shared[4 * thread] = -1;  // so that a NaN is the copy's doing
    gpu::copy_async(shared + 4 * thread, &numbers[4 * thread], true);
    gpu::barrier();
    gpu::wait_for_copies();
    if (with_barrier) gpu::barrier();
    const int at = 4 * ((thread + distance) % 64);
    nans += std::isnan(shared[at]) ? 1 : 0;
    EXPECT_TRUE(std::isnan(shared[at]) || shared[at + 3] == numbers[at + 3]);
  });
  return nans;
}

TEST_F(SimulatedCopies, ArriveForTheirThreadAtItsWaitAndForOthersAfterABarrier) {
  EXPECT_EQ(read_copies(false, 0), 0);
  EXPECT_EQ(simulator::record().async_copies, 64);
  EXPECT_EQ(read_copies(true, 1), 0);
  EXPECT_GT(read_copies(false, 1), 0);
}

TEST_F(SimulatedCopies, AReadBeforeTheWaitFindsNan) {
  EXPECT_EQ(read_copies(true, 0), 0);
  ASSERT_EQ(simulator::record().waits.size(), 1U);
  simulator::settings().dropped_wait = *simulator::record().waits.begin();
  EXPECT_EQ(read_copies(true, 0), 64);
}

TEST_F(SimulatedCopies, OneThatIsNotRealReadsNothingAndWritesZeros) {
  const std::vector<float> numbers(4, 1);
  run_threads([&](int thread, float* shared) {
    gpu::copy_async(shared + 4 * thread, numbers.data() + 4, false);
    gpu::wait_for_copies();
    EXPECT_EQ(std::reduce(shared + 4 * thread, shared + 4 * thread + 4), 0);
  });
}

TEST_F(SimulatedCopiesDeathTest, BadAddressesAndAMissingWaitAreCaught) {
  std::vector<float> numbers(8);
  const auto copy = [&](int to, int from) {
    run_threads(
        [&](int /*thread*/, float* shared) { gpu::copy_async(shared + to, numbers.data() + from, true); });
  };
  EXPECT_DEATH(copy(0, 0), "copies pending");
  EXPECT_DEATH(copy(2, 0), "misaligned");
  EXPECT_DEATH(copy(0, 2), "misaligned");
  EXPECT_DEATH(copy(1024, 0), "outside shared memory");
  EXPECT_DEATH(copy(0, 8), "heap-buffer-overflow");
}

// Of matrices whose words are all the same, added to 1.
template <class T>
float uniform_product(uint32_t a, uint32_t b) {
  float result = 0;
  run_threads([&](int /*thread*/, float* /*shared*/) {
    float sums[4] = {1, 1, 1, 1};
    gpu::multiply_matrices<T>(sums, {{a, a, a, a}}, b, b);
    result = sums[3];
  });
  return result;
}

TEST_F(SimulatedMatrices, SumInFloat32AndIgnoreTheBitsThatTf32Lacks) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  const auto twice = [](auto number) { return uint32_t{number.bits} * 0x10001; };
  EXPECT_EQ(uniform_product<gpu::Float16>(twice(gpu::to_float16(1000)), twice(gpu::to_float16(1000))),
            16'000'001);
  EXPECT_EQ(uniform_product<gpu::BFloat16>(twice(gpu::to_bfloat16(255)), twice(gpu::to_bfloat16(-2))), -8159);
  EXPECT_EQ(uniform_product<float>(bits(1 + 0x1p-10F), bits(1)), 9 + 0x1p-7F);
  EXPECT_EQ(uniform_product<float>(bits(1 + 0x1.fp-11F), bits(1 + 0x1.fp-11F)), 9);
  EXPECT_TRUE(std::isnan(uniform_product<float>(bits(INFINITY), 0)));
  EXPECT_EQ(simulator::record().matrix_products, 5);
  EXPECT_EQ(simulator::record().tf32_products, 3);
}

TEST_F(SimulatedMatrices, SumsRoundTowardZero) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  EXPECT_EQ(uniform_product<float>(bits(0x1.ep-27F), bits(1)), 1);
  EXPECT_EQ(uniform_product<float>(bits(-0x1p-32F), bits(1)), 1 - 0x1p-24F);
}

TEST_F(SimulatedMatrices, Tf32RoundsTiesAwayFromZero) {
  const auto rounded = [](float value) { return std::bit_cast<float>(gpu::to_tf32(value)); };
  EXPECT_EQ(rounded(1 + 0x1.fp-12F), 1);
  EXPECT_EQ(rounded(-1 - 0x1p-11F), -1 - 0x1p-10F);
  EXPECT_EQ(rounded(INFINITY), INFINITY);
  EXPECT_TRUE(std::isnan(rounded(std::bit_cast<float>(0xffffffffU))));
}

TEST_F(SimulatedMatricesDeathTest, DivergenceIsCaught) {
  EXPECT_DEATH(run_threads([](int thread, float* shared) {
                 if (thread > 0) gpu::load_matrices(shared);
               }),
               "part of a warp");
  EXPECT_DEATH(run_threads([](int thread, float* shared) {
                 if (thread > 0) gpu::multiply_matrices<float>(shared, {}, 0, 0);
               }),
               "part of a warp");
  EXPECT_DEATH(run_threads([](int thread, float* shared) {
                 thread > 0 ? gpu::load_matrices(shared) : gpu::load_transposed_matrices(shared);
               }),
               "different instructions");
  const auto at_two_calls = [](int thread, float* shared) {
    if (thread > 0) gpu::load_matrices(shared);
    if (thread == 0) gpu::load_matrices(shared);
  };
  EXPECT_DEATH(run_threads(at_two_calls), "different instructions");
}

TEST_F(SimulatedMatricesDeathTest, BadRowsAndOlderCardsAreCaught) {
  const auto load = [](int at) {
    run_threads([&](int /*thread*/, float* shared) { gpu::load_matrices(shared + at); });
  };
  load(1020);
  EXPECT_EQ(simulator::record().matrix_loads, 1);
  EXPECT_DEATH(load(2), "misaligned");
  EXPECT_DEATH(load(1024), "outside shared memory");
  simulator::settings().architecture = 75;
  EXPECT_DEATH(load(0), "older card");
  EXPECT_DEATH(uniform_product<gpu::Float16>(0, 0), "older card");
  EXPECT_DEATH(read_copies(true, 0), "older card");
}

}  // namespace
}  // namespace support
