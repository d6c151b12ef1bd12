#include "support.h"

#include <discosphere/bridge/tensors.h>
#include <discosphere/bridge/threads.h>
#include <discosphere/support/field_memory.h>

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include <cfenv>
#include <condition_variable>
#include <fstream>
#include <mutex>
#include <set>
#include <thread>

namespace {

using namespace support;

TEST(Threads, TasksRunOnAllOfLibTorchsThreads) {
  const int before = at::get_num_threads();
  at::set_num_threads(3);
  std::mutex mutex;
  std::condition_variable arrived;
  std::set<std::thread::id> threads;
  ds::detail::torch_executor().run(3, [&](int64_t) {
    std::unique_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
    arrived.notify_all();
    arrived.wait_for(lock, std::chrono::seconds(10), [&] { return threads.size() == 3; });
  });
  at::set_num_threads(before);
  EXPECT_EQ(threads.size(), 3U);
}

TEST(Threads, OnlyOneOpenMpRuntimeIsLoaded) {
  std::ifstream maps("/proc/self/maps");
  std::set<std::string> runtimes;
  for (std::string word; maps >> word;) {
    for (const char* name : {"/libgomp", "/libomp", "/libiomp"}) {
      if (word.find(name) != std::string::npos) runtimes.insert(word);
    }
  }
  EXPECT_EQ(runtimes.size(), 1U);
}

bool flushes_subnormals() {
  const volatile float tiny = 1e-40F;
  return tiny * 1e30F == 0;
}

TEST(Threads, FlushingLastsOnlyAsLongAsTheTasks) {
  const auto count_flushing = [](const ds::detail::Executor& executor) {
    std::atomic<int> count = 0;
    executor.run(64, [&](int64_t) { count += flushes_subnormals() ? 1 : 0; });
    return count.load();
  };
  const ds::detail::Executor flushing = ds::detail::flushing_executor();
  EXPECT_EQ(count_flushing(flushing), 64);
  EXPECT_THROW(flushing.run(64, [](int64_t) { throw std::bad_alloc(); }), std::bad_alloc);
  EXPECT_EQ(count_flushing(ds::detail::torch_executor()), 0);
  EXPECT_FALSE(flushes_subnormals());

  at::Context::setFlushDenormal(true);
  std::fesetround(FE_UPWARD);
  count_flushing(flushing);
  EXPECT_TRUE(flushes_subnormals());
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetenv(FE_DFL_ENV);
}

Tensor field_of_mebibytes(int64_t count) { return ds::detail::empty_field({1, count, 512, 512}, at::kFloat); }

TEST(FieldMemory, AFreedBlockServesTheNextFieldOfItsSizeAndNoLiveOne) {
  ds::clear_cache();
  Tensor first = field_of_mebibytes(8);
  const void* const block = first.const_data_ptr();
  Tensor view = first[0][3];
  first.reset();
  EXPECT_EQ(ds::detail::idle_field_bytes(), 0U);
  view.reset();
  EXPECT_EQ(ds::detail::idle_field_bytes(), size_t{8} << 20);
  const Tensor second = field_of_mebibytes(8);
  EXPECT_EQ(second.const_data_ptr(), block);
  EXPECT_NE(field_of_mebibytes(8).const_data_ptr(), block);
  ds::clear_cache();
  EXPECT_EQ(ds::detail::idle_field_bytes(), 0U);
}

TEST(FieldMemory, ChangingSizesDoNotPileUp) {
  ds::clear_cache();
  for (const int64_t size : {8, 9, 10, 7, 6, 5}) field_of_mebibytes(size);
  EXPECT_LE(ds::detail::idle_field_bytes(), size_t{11} << 20);
  field_of_mebibytes(1100);
  EXPECT_LE(ds::detail::idle_field_bytes(), ds::detail::kMostIdleFieldBytes);
}

TEST(FieldMemory, ItsTensorsResizeAndCloneLazily) {
  const Tensor field = field_of_mebibytes(4).fill_(3);
  const Tensor lazy = at::_lazy_clone(field);
  field.add_(1);
  EXPECT_TRUE(lazy.eq(3).all().item<bool>());
  EXPECT_TRUE(lazy.resize_({2 * field.numel()}).narrow(0, 0, field.numel()).eq(3).all().item<bool>());
}

TEST(CopyField, MovesEveryNumberBetweenTheLayouts) {
  for (const at::ScalarType type : {at::kFloat, at::kDouble, at::kBFloat16, at::kHalf}) {
    for (const int64_t channels : {8, 16, 19}) {
      const Tensor planes = torch::randn({2, channels, 9, 31}, type);
      on_every_instruction_set([&] {
        const Tensor field = torch::full_like(planes, NAN, {}, at::MemoryFormat::ChannelsLast);
        EXPECT_TRUE(ds::detail::copy_field(planes, field).equal(planes));
        EXPECT_TRUE(ds::detail::copy_field(field, torch::full_like(planes, NAN)).equal(planes));
      });
    }
  }
}

// The mean of two neighbouring 16-bit numbers is exact in float32 and a tie when rounded back; their
// quarter points round down and up. Every bit pattern takes part: subnormals, infinities and NaN too.
TEST(HalfTypes, RoundBitwiseAsLibTorchDoes) {
  const Tensor bits = torch::arange(-32768, 32767, at::kInt);
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
    const Tensor low = bits.to(at::kShort).view(type);
    const Tensor high = (bits + 1).to(at::kShort).view(type);
    for (const Tensor& third : {low, high}) {
      for (const Tensor& fourth : {low, high}) {
        const Tensor input = torch::stack({low, high, third, fourth}, 1).unsqueeze(0);
        const Tensor expected = (input.to(at::kDouble).mean(2, true)).to(at::kFloat).to(type);
        on_every_instruction_set([&] {
          const Tensor actual = ds::avg_pool1d(input, ds::AvgPool1dOptions(4));
          EXPECT_TRUE(((actual == expected) | (actual.isnan() & expected.isnan())).all().item<bool>())
              << type;
        });
      }
    }
  }
}

}  // namespace
