#include "simulator.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <boost/context/fiber.hpp>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <span>
#include <vector>

namespace simulator {
namespace {

namespace context = boost::context;

constexpr int kWarp = 32;
constexpr int kMaxThreads = 1024;
constexpr int64_t kSharedWithoutOptIn = int64_t{48} << 10;
constexpr size_t kStackBytes = size_t{256} << 10;

void demand(bool condition, const char* violation) {
  if (condition) return;
  std::cerr << "simulated GPU: " << violation << '\n';
  std::abort();
}

enum class State : uint8_t { Ready, AtShuffle, AtBarrier, Done };

// Lives as long as the process, and runs one thread of each block.
class Fiber {
 public:
  State state = State::Done;
  int line = 0;  // of the barrier that it waits at
  double offered = 0;
  int distance = 0;
  double received = 0;

  Fiber()
      : stack_(static_cast<char*>(mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    demand(stack_ != MAP_FAILED, "no memory for a fiber's stack");
    context::stack_context stack;
    stack.size = kStackBytes;
    stack.sp = stack_ + kStackBytes;
    self_ = context::fiber(std::allocator_arg, context::preallocated(stack.sp, stack.size, stack),
                           context::fixedsize_stack(), [this](context::fiber&& scheduler) -> context::fiber {
                             scheduler_ = std::move(scheduler);
                             __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack_, &scheduler_bytes_);
                             for (;;) {
                               (*body_)();
                               suspend(State::Done);
                             }
                           });
  }

  void start(const std::function<void()>& body) {
    body_ = &body;
    state = State::Ready;
  }

  // AddressSanitizer must be told of every change of stack.
  void resume() {
    void* frames = nullptr;
    __sanitizer_start_switch_fiber(&frames, stack_, kStackBytes);
    self_ = std::move(self_).resume();
    __sanitizer_finish_switch_fiber(frames, nullptr, nullptr);
  }

  void suspend(State why) {
    state = why;
    void* frames = nullptr;
    __sanitizer_start_switch_fiber(&frames, scheduler_stack_, scheduler_bytes_);
    scheduler_ = std::move(scheduler_).resume();
    __sanitizer_finish_switch_fiber(frames, &scheduler_stack_, &scheduler_bytes_);
  }

 private:
  char* stack_;
  const std::function<void()>* body_ = nullptr;
  context::fiber self_;
  context::fiber scheduler_;
  const void* scheduler_stack_ = nullptr;
  size_t scheduler_bytes_ = 0;
};

struct Machine {
  std::span<Fiber> fibers{new Fiber[kMaxThreads], kMaxThreads};
  std::map<std::pair<const void*, int>, int64_t> allowances;
  std::mt19937 random;  // with a fixed seed, so that a failure repeats
  std::vector<int> lane_order = std::vector<int>(kWarp);
  std::vector<int> warp_order;

  int threads = 0;
  int thread = 0;
  int64_t block = 0;
  std::vector<std::byte> shared;

  // Ascending, descending or shuffled.
  void arrange(std::vector<int>& order) {
    std::iota(order.begin(), order.end(), 0);
    const auto choice = random() % 3;
    if (choice == 1) std::ranges::reverse(order);
    if (choice == 2) std::ranges::shuffle(order, random);
  }

  void run_warp(int first) {
    const std::span<Fiber> warp = fibers.subspan(first, kWarp);
    for (;;) {
      int shuffling = 0;
      for (const int lane : lane_order) {
        thread = first + lane;
        if (warp[lane].state == State::Ready) warp[lane].resume();
        shuffling += warp[lane].state == State::AtShuffle ? 1 : 0;
      }
      if (shuffling == 0) return;
      demand(shuffling == kWarp, "only part of a warp reached a shuffle");
      for (int lane = 0; lane < kWarp; ++lane) {
        demand(warp[lane].distance == warp[0].distance, "a warp's threads are at different shuffles");
        warp[lane].received = warp[lane ^ warp[lane].distance].offered;
        warp[lane].state = State::Ready;
      }
    }
  }

  void run_block(const std::function<void()>& body) {
    const std::span<Fiber> all = fibers.first(threads);
    if (!shared.empty()) std::memset(shared.data(), 0xff, shared.size());
    for (Fiber& fiber : all) fiber.start(body);
    for (;;) {
      arrange(lane_order);
      arrange(warp_order);
      for (const int warp : warp_order) run_warp(warp * kWarp);
      const State state = all[0].state;
      const int line = all[0].line;
      for (Fiber& fiber : all) {
        demand(fiber.state == state && (state == State::Done || fiber.line == line),
               "only part of a block reached a barrier");
        if (state == State::AtBarrier) fiber.state = State::Ready;
      }
      if (state == State::Done) return;
    }
  }

  void wait_at_barrier(int line) const {
    fibers[thread].line = line;
    fibers[thread].suspend(State::AtBarrier);
  }
};

Machine& machine() {
  static auto* const instance = new Machine;  // destroying a fiber would unwind its stack
  return *instance;
}

}  // namespace

Settings& settings() {
  static Settings instance;
  return instance;
}

Record& record() {
  static Record instance;
  return instance;
}

void allow_shared_bytes(const void* kernel, int device, int64_t bytes) {
  demand(bytes <= settings().max_shared_bytes, "more shared memory than the device has");
  machine().allowances[{kernel, device}] = bytes;
  ++record().opt_ins;
}

void launch(const void* kernel, int device, int64_t blocks, int threads, int64_t shared_bytes,
            const std::function<void()>& thread) {
  Machine& gpu = machine();
  demand(blocks >= 1 && blocks <= std::numeric_limits<int32_t>::max(), "a grid needs 1 to 2^31 - 1 blocks");
  demand(threads >= 1 && threads <= kMaxThreads && threads % kWarp == 0, "a block needs 1 to 32 whole warps");
  demand(shared_bytes <= settings().max_shared_bytes, "more shared memory than the device has");
  demand(shared_bytes <= std::max(kSharedWithoutOptIn, gpu.allowances[{kernel, device}]),
         "more shared memory than the kernel has opted in to on this device");
  ++record().launches;
  gpu.threads = threads;
  gpu.warp_order.resize(threads / kWarp);
  gpu.shared = std::vector<std::byte>(shared_bytes);  // of the exact size, for AddressSanitizer

  // A step coprime to the number of blocks visits each once.
  auto step = static_cast<int64_t>(gpu.random() % blocks);
  while (std::gcd(step, blocks) != 1) ++step;
  gpu.block = static_cast<int64_t>(gpu.random() % blocks);
  const auto& runs_block = settings().runs_block;
  for (int64_t i = 0; i < blocks; ++i) {
    if (!runs_block || runs_block(gpu.block, blocks)) gpu.run_block(thread);
    gpu.block = (gpu.block + step) % blocks;
  }
}

int thread_index() { return machine().thread; }
int64_t block_index() { return machine().block; }
void* shared_memory() { return machine().shared.data(); }

void barrier(const char* file, int line) {
  const Site& dropped = settings().dropped_barrier;
  if (line == dropped.second && file == dropped.first) return;
  if (machine().thread == 0) record().barriers.emplace(file, line);
  machine().wait_at_barrier(line);
}

double shuffle_xor(double value, int distance) {
  demand(distance > 0 && distance < kWarp, "a shuffle reaches outside its warp");
  Fiber& fiber = machine().fibers[machine().thread];
  fiber.offered = value;
  fiber.distance = distance;
  fiber.suspend(State::AtShuffle);
  return fiber.received;
}

double block_sum(double value) {
  Machine& gpu = machine();
  gpu.fibers[gpu.thread].offered = value;
  gpu.wait_at_barrier(0);
  if (gpu.thread != 0) return std::numeric_limits<double>::quiet_NaN();  // CUB leaves these undefined
  double sum = 0;
  for (const Fiber& fiber : gpu.fibers.first(gpu.threads)) sum += fiber.offered;
  return sum;
}

void check_alignment(const void* address, size_t bytes) {
  demand(reinterpret_cast<uintptr_t>(address) % bytes == 0, "a misaligned address");
}

void count_atomic(const void* address, size_t bytes) {
  check_alignment(address, bytes);
  if (bytes < 16) {
    ++record().scalar_atomics;
    return;
  }
  const std::vector<std::byte>& shared = machine().shared;
  demand(settings().architecture >= 90, "a vector atomic before sm_90");
  demand(reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared.data()) >= shared.size(),
         "a vector atomic on shared memory");
  ++record().vector_atomics;
}

}  // namespace simulator
