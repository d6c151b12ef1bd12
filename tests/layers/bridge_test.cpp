#include "support.h"

#include <discosphere/bridge/tensors.h>
#include <discosphere/bridge/threads.h>

#include <ATen/Parallel.h>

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
