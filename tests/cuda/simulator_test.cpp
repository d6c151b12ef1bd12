// That the simulator catches what it claims to, on planted faults.
#include <discosphere/disco/cuda/kernels.h>

#include "../support/expect.h"
#include "simulator_kernels.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace {

namespace gpu = discosphere::detail::gpu;
using discosphere::detail::Element;

template <int Threads>
struct Idle {
  static constexpr int kThreads = Threads;

  void operator()() const {}
};

void run(const std::function<void(int thread, float* shared)>& body, int64_t blocks = 1) {
  support::run_threads<64>(body, blocks, 64);
}

// Each thread hands its number to its left neighbour. Returns how many arrive wrong, over several blocks.
int pass_left(bool with_barrier, int ring_size) {
  int wrong = 0;
  run(
      [&](int thread, float* shared) {
        shared[thread] = static_cast<float>(thread);
        if (with_barrier) gpu::barrier();
        wrong += shared[(thread + 1) % ring_size] != static_cast<float>((thread + 1) % 64) ? 1 : 0;
      },
      8);
  return wrong;
}

TEST(Simulator, AMissingBarrierChangesTheResult) {
  EXPECT_EQ(pass_left(true, 64), 0);
  EXPECT_GT(pass_left(false, 64), 0);
}

TEST(Simulator, AVoteReachesTheWholeBlock) {
  run([](int thread, float* /*shared*/) {
    EXPECT_TRUE(gpu::any_in_block(thread == 40));
    EXPECT_FALSE(gpu::any_in_block(thread == 64));
  });
}

TEST(SimulatorDeathTest, AnOffByOneInSharedMemoryIsCaught) {
  EXPECT_DEATH(pass_left(true, 65), "heap-buffer-overflow");
}

TEST(SimulatorDeathTest, AnOffByOneInARealKernelsFieldIsCaught) {
  const auto transpose = [](size_t size) {
    const std::vector<float> from(size, 1);
    std::vector<float> to(33 * 5);
    gpu::to_channels_first({}, {Element::Float32, nullptr, 1, 33, {1, 5, 5}, nullptr}, from.data(),
                           to.data());
    return std::reduce(to.begin(), to.end());
  };
  EXPECT_EQ(transpose(33 * 5), 33 * 5);
  EXPECT_DEATH(transpose(33 * 5 - 1), "heap-buffer-overflow");
}

TEST(Simulator, SharedMemoryStartsAsNanInEveryBlock) {
  int nans = 0;
  run([&](int thread, float* shared) { nans += std::isnan(std::exchange(shared[thread], 0.0F)) ? 1 : 0; }, 3);
  EXPECT_EQ(nans, 3 * 64);
}

TEST(Simulator, EveryThreadRunsOnceAndInChangingOrders) {
  std::set<std::vector<int64_t>> orders;
  for (int repeat = 0; repeat < 8; ++repeat) {
    std::vector<int64_t> order;
    run([&](int /*thread*/, float* /*shared*/) { order.push_back(gpu::item_index(64)); }, 6);
    orders.insert(order);
    std::vector<int64_t> all(6 * 64);
    std::iota(all.begin(), all.end(), 0);
    std::ranges::sort(order);
    EXPECT_EQ(order, all);
  }
  EXPECT_EQ(orders.size(), 8U);
}

TEST(SimulatorDeathTest, DivergenceAndMisalignmentAreCaught) {
  EXPECT_DEATH(run([](int thread, float* /*shared*/) {
                 if (thread > 0) gpu::barrier();
               }),
               "part of a block");
  EXPECT_DEATH(run([](int thread, float* /*shared*/) {
                 if (thread > 0) gpu::shuffle_xor(1.0F, 1);
               }),
               "part of a warp");
  EXPECT_DEATH(run([](int /*thread*/, float* shared) { gpu::load<4>(shared + 2); }), "misaligned");
  EXPECT_DEATH(run([](int /*thread*/, float* shared) { gpu::atomic_add_4(shared, shared); }),
               "shared memory");
}

TEST(SimulatorDeathTest, LaunchLimitsAreEnforced) {
  EXPECT_DEATH(gpu::start_kernel({}, 0, 0, Idle<64>()), "blocks");
  EXPECT_DEATH(gpu::start_kernel({}, int64_t{1} << 31, 0, Idle<64>()), "blocks");
  EXPECT_DEATH(gpu::start_kernel({}, 1, 0, Idle<1056>()), "whole warps");
  EXPECT_DEATH(gpu::start_kernel({}, 1, (48 << 10) + 1, Idle<64>()), "opted in");
  EXPECT_DEATH(gpu::launch({}, 1, 1 << 20, Idle<64>()), "the device has");
  EXPECT_REFUSED(gpu::launch({}, int64_t{1} << 31, 0, Idle<64>()), "2147483648 thread blocks",
                 "split the batch");
}

TEST(Launch, OptsInToSharedMemoryOncePerDeviceAndSize) {
  const auto opt_ins = [&](int device, int64_t kibibytes) {
    simulator::record() = {};
    gpu::launch({.index = device, .choices = {}}, 1, kibibytes << 10, Idle<64>());
    return simulator::record().opt_ins;
  };
  EXPECT_EQ(opt_ins(0, 48), 0);
  EXPECT_EQ(opt_ins(0, 60), 1);
  EXPECT_EQ(opt_ins(0, 50), 0);
  EXPECT_EQ(opt_ins(0, 70), 1);
  EXPECT_EQ(opt_ins(1, 50), 1);
}

TEST(Tiling, PolarTilesAreSplitAndComeFirst) {
  const auto grid = discosphere::Grid::equiangular(91, 180);
  const discosphere::detail::Footprint footprint(grid, grid, 0.05, 1 << 20);
  const auto rings = gpu::all_rings(footprint.target());
  const gpu::TilingTables tables = gpu::make_tiling_tables(footprint, rings, rings, {16, 16, 91});
  EXPECT_TRUE(tables.tiles.front().ring < 2 || tables.tiles.front().ring > 88);
  EXPECT_EQ(tables.tiles.front().slices, 8);
  EXPECT_EQ(tables.tiles.back().slices, 1);
  EXPECT_TRUE(std::ranges::is_sorted(tables.tiles, std::greater(),
                                     [&](const gpu::Tile& tile) { return footprint.ring_taps(tile.ring); }));
}

}  // namespace
