// The simulator's counts of memory traffic, on kernels small enough to count by hand.
#include "simulator_kernels.h"

#include <discosphere/disco/cuda/kernels.h>

namespace support {
namespace {

using simulator::Traffic;

class SimulatedTraffic : public Simulated {
 protected:
  static Traffic traffic_of(const std::function<void(int lane, float* shared)>& body, int64_t blocks = 1) {
    simulator::settings().counts_traffic = true;
    simulator::record() = {};
    run_threads(body, blocks);
    return simulator::record().traffic;
  }

  alignas(32) static inline float field[4096];
};

TEST_F(SimulatedTraffic, IsOnlyCountedOnRequest) {
  run_threads([](int lane, float* /*shared*/) { gpu::load_one(field + lane); });
  EXPECT_EQ(simulator::record().traffic.global_accesses, 0);
  EXPECT_TRUE(simulator::record().kernel_traffic.empty());
}

TEST_F(SimulatedTraffic, AnAccessRequestsWholeSectors) {
  const auto expect = [](int first, int stride, int sectors, int uncoalesced) {
    const Traffic traffic =
        traffic_of([&](int lane, float* /*shared*/) { gpu::load_one(field + first + stride * lane); });
    EXPECT_EQ(traffic.global_accesses, 1);
    EXPECT_EQ(traffic.shared_accesses, 0);
    EXPECT_EQ(traffic.requested_bytes, 32 * sectors) << stride;
    EXPECT_EQ(traffic.global_bytes, 32 * sectors) << stride;
    EXPECT_EQ(traffic.uncoalesced_accesses, uncoalesced) << stride;
  };
  expect(0, 0, 1, 0);
  expect(0, 1, 4, 0);
  expect(31, -1, 4, 0);
  expect(1, 1, 5, 0);
  expect(0, 2, 8, 0);
  expect(0, 3, 12, 1);
  expect(0, 100, 32, 1);
}

TEST_F(SimulatedTraffic, L2KeepsTheSectorsLastUsedWithinALaunch) {
  simulator::settings().l2_bytes = 2 * 128;
  const auto bytes_for_lines = [](const std::vector<int>& lines) {
    const auto read = [&](int lane, float* /*shared*/) {
      gpu::load_one(field + 32 * lines[gpu::block_index()] + lane);
    };
    return traffic_of(read, std::ssize(lines)).global_bytes;
  };
  EXPECT_EQ(bytes_for_lines({0, 1, 0, 1, 0, 1}), 2 * 128);
  EXPECT_EQ(bytes_for_lines({0, 1, 2, 0, 1, 2}), 6 * 128);
  EXPECT_EQ(bytes_for_lines({0, 1, 0, 2, 0, 3, 0}), 4 * 128);
  EXPECT_EQ(bytes_for_lines({0}), 128);
}

TEST_F(SimulatedTraffic, AWriteReachesMemoryOnceAndAnAtomicReadsToo) {
  const auto write_and_read = [](int lane, float* /*shared*/) {
    gpu::store_one(field + lane, 1);
    gpu::load_one(field + lane);
  };
  EXPECT_EQ(traffic_of(write_and_read, 3).requested_bytes, 6 * 128);
  EXPECT_EQ(traffic_of(write_and_read, 3).global_bytes, 128);
  EXPECT_EQ(
      traffic_of([](int lane, float* /*shared*/) { gpu::atomic_add(field + lane, 1.0F); }, 3).global_bytes,
      2 * 128);
}

TEST_F(SimulatedTraffic, LanesMeetAgainAfterBranchesAndLoops) {
  const Traffic traffic = traffic_of([](int lane, float* /*shared*/) {
    for (int round = 0; round < 2; ++round) {
      for (int i = 0; i < (lane < 8 ? 3 : 1); ++i) gpu::load_one(field + 32 * (3 * round + i) + lane);
      if (lane == 0) gpu::load_one(field);
      gpu::store_one(field + 32 * round + lane, 0);
    }
  });
  EXPECT_EQ(traffic.global_accesses, 2 * 5);
  EXPECT_EQ(traffic.requested_bytes, 2 * (128 + 32 + 32 + 32 + 128));
}

TEST_F(SimulatedTraffic, BankConflictsAreExtraWavefronts) {
  const auto conflicts = [](const std::function<void(float*)>& access, int stride) {
    const Traffic traffic = traffic_of([&](int lane, float* shared) { access(shared + stride * lane); });
    EXPECT_EQ(traffic.shared_accesses, 1);
    EXPECT_EQ(traffic.global_accesses, 0);
    return traffic.bank_conflicts;
  };
  const auto one = [](float* at) { gpu::store_one(at, 0); };
  EXPECT_EQ(conflicts(one, 0), 0);
  EXPECT_EQ(conflicts(one, 2), 1);
  EXPECT_EQ(conflicts(one, 32), 31);
  EXPECT_EQ(conflicts(one, 33), 0);
  const auto two = [](const float* at) { gpu::load_64(at); };
  EXPECT_EQ(conflicts(two, 2), 0);
  EXPECT_EQ(conflicts(two, 4), 2 * 1);
  const auto four = [](const float* at) { gpu::load_128(at); };
  EXPECT_EQ(conflicts(four, 4), 0);
  EXPECT_EQ(conflicts(four, 8), 4 * 1);
  const auto matrices = [](const float* at) { gpu::load_matrices(at); };
  EXPECT_EQ(conflicts(matrices, 32), 4 * 7);
  EXPECT_EQ(conflicts(matrices, 20), 0);

  const auto halves = [](int lane, float* shared) {
    gpu::load_one(reinterpret_cast<gpu::Float16*>(shared) + lane);
  };
  EXPECT_EQ(traffic_of(halves).bank_conflicts, 0);
}

TEST_F(SimulatedTraffic, ACopyReadsGlobalAndWritesSharedMemory) {
  const Traffic traffic = traffic_of([](int lane, float* shared) {
    gpu::copy_async(shared + 8 * lane, field + 4 * lane, lane < 16);
    gpu::wait_for_copies();
  });
  EXPECT_EQ(traffic.global_accesses, 1);
  EXPECT_EQ(traffic.global_bytes, 16 * 16);
  EXPECT_EQ(traffic.shared_accesses, 1);
  EXPECT_EQ(traffic.bank_conflicts, 4);
}

TEST_F(SimulatedTraffic, ARealTransposeMovesItsFieldOnceEachWayWithoutConflicts) {
  simulator::settings().counts_traffic = true;
  gpu::to_channels_first({}, {discosphere::detail::Element::Float32, nullptr, 1, 64, {1, 32, 32}, nullptr},
                         field, field + 2048);
  const simulator::KernelTraffic& traffic = simulator::record().kernel_traffic.at("Transpose");
  EXPECT_EQ(traffic.launches, 1);
  EXPECT_EQ(traffic.global_bytes, int64_t{sizeof(field)});
  EXPECT_EQ(traffic.requested_bytes, int64_t{sizeof(field)});
  EXPECT_EQ(traffic.shared_accesses, 2 * 64);
  EXPECT_EQ(traffic.bank_conflicts, 0);
  EXPECT_TRUE(traffic.sites.begin()->first.first.ends_with("transpose.cu"));
}

}  // namespace
}  // namespace support
