#include "simulator.h"
#include "simulator_matrices.h"
#include "simulator_traffic.h"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <boost/context/fiber.hpp>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <random>
#include <span>
#include <typeindex>
#include <vector>

// Null in a program without AddressSanitizer.
#pragma weak __sanitizer_start_switch_fiber
#pragma weak __sanitizer_finish_switch_fiber

namespace simulator {
namespace {

namespace context = boost::context;

constexpr int kMaxThreads = 1024;
constexpr int64_t kSharedWithoutOptIn = int64_t{48} << 10;
constexpr size_t kStackBytes = size_t{256} << 10;

void demand(bool condition, const char* violation) {
  if (condition) return;
  std::cerr << "simulated GPU: " << violation << '\n';
  std::abort();
}

// AddressSanitizer must be told of every change of stack.
void start_switch(void** frames, const void* stack, size_t bytes) {
  if (__sanitizer_start_switch_fiber != nullptr) __sanitizer_start_switch_fiber(frames, stack, bytes);
}

void finish_switch(void* frames, const void** old_stack, size_t* old_bytes) {
  if (__sanitizer_finish_switch_fiber != nullptr)
    __sanitizer_finish_switch_fiber(frames, old_stack, old_bytes);
}

enum class State : uint8_t { Ready, AtWarpInstruction, AtBarrier, Done };

// One that all threads of a warp must execute together.
struct WarpInstruction {
  enum class Kind : uint8_t { Shuffle, Load, Product };

  Kind kind;
  int variant;  // a shuffle's distance, whether a load transposes, or a product's factors
  int line;

  bool operator==(const WarpInstruction& other) const = default;
};

struct PendingCopy {
  void* to;
  uint64_t bits[2];
};

// Lives as long as the process, and runs one thread of each block.
class Fiber {
 public:
  State state = State::Done;
  int line = 0;  // of the barrier that it waits at
  bool condition = false;
  WarpInstruction instruction{};
  double offered = 0;
  double received = 0;
  std::vector<PendingCopy> copies;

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
                             finish_switch(nullptr, &scheduler_stack_, &scheduler_bytes_);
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

  void resume() {
    void* frames = nullptr;
    start_switch(&frames, stack_, kStackBytes);
    self_ = std::move(self_).resume();
    finish_switch(frames, nullptr, nullptr);
  }

  void suspend(State why) {
    state = why;
    void* frames = nullptr;
    start_switch(&frames, scheduler_stack_, scheduler_bytes_);
    scheduler_ = std::move(scheduler_).resume();
    finish_switch(frames, &scheduler_stack_, &scheduler_bytes_);
  }

 private:
  char* stack_;
  const std::function<void()>* body_ = nullptr;
  context::fiber self_;
  context::fiber scheduler_;
  const void* scheduler_stack_ = nullptr;
  size_t scheduler_bytes_ = 0;
};

// Adds each site to a set once per launch, since its name takes an allocation.
class NewSites {
 public:
  void add(std::set<Site>& sites, const char* file, int line) {
    if (std::ranges::find(seen_, std::pair(file, line)) != seen_.end()) return;
    seen_.emplace_back(file, line);
    sites.emplace(file, line);
  }

 private:
  std::vector<std::pair<const char*, int>> seen_;
};

bool is_at(const Site& site, const char* file, int line) { return line == site.second && file == site.first; }

struct Machine {
  std::span<Fiber> fibers{new Fiber[kMaxThreads], kMaxThreads};
  std::map<std::pair<std::type_index, int>, int64_t> allowances;
  std::mt19937 random;  // with a fixed seed, so that a failure repeats
  std::vector<int> lane_order = std::vector<int>(kWarp);
  std::vector<int> warp_order;

  int threads = 0;
  int thread = 0;
  int64_t block = 0;
  std::vector<std::byte> shared;
  WarpRegisters registers{};   // of the warp that runs
  bool any_condition = false;  // at the last barrier
  NewSites barriers;
  NewSites waits;
  std::optional<TrafficCounter> traffic;

  bool is_shared(const void* address, size_t bytes = 1) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared.data());
    return offset < shared.size() && offset + bytes <= shared.size();
  }

  // Ascending, descending or shuffled.
  void arrange(std::vector<int>& order) {
    std::iota(order.begin(), order.end(), 0);
    const auto choice = traffic ? 0 : random() % 3;  // so that the counts repeat
    if (choice == 1) std::ranges::reverse(order);
    if (choice == 2) std::ranges::shuffle(order, random);
  }

  void execute(const WarpInstruction& instruction, std::span<Fiber> warp) {
    if (instruction.kind == WarpInstruction::Kind::Shuffle) {
      for (int lane = 0; lane < kWarp; ++lane) warp[lane].received = warp[lane ^ instruction.variant].offered;
    } else if (instruction.kind == WarpInstruction::Kind::Load) {
      load_fragments(registers, instruction.variant != 0, settings().wrong_layout);
      ++record().matrix_loads;
    } else {
      const auto factors = static_cast<Factors>(instruction.variant);
      multiply_fragments(registers, factors, settings().wrong_layout);
      ++record().matrix_products;
      record().tf32_products += factors == Factors::Tf32 ? 1 : 0;
    }
  }

  void run_warp(int first) {
    const std::span<Fiber> warp = fibers.subspan(first, kWarp);
    for (;;) {
      int waiting = 0;
      for (const int lane : lane_order) {
        thread = first + lane;
        if (warp[lane].state == State::Ready) warp[lane].resume();
        waiting += warp[lane].state == State::AtWarpInstruction ? 1 : 0;
      }
      if (traffic) traffic->count_warp();
      if (waiting == 0) return;
      demand(waiting == kWarp, "only part of a warp reached a shuffle or a matrix instruction");
      for (Fiber& fiber : warp) {
        demand(fiber.instruction == warp[0].instruction, "a warp's threads are at different instructions");
        fiber.state = State::Ready;
      }
      execute(warp[0].instruction, warp);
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
      any_condition = false;
      for (Fiber& fiber : all) {
        demand(fiber.state == state && (state == State::Done || fiber.line == line),
               "only part of a block reached a barrier");
        if (state == State::AtBarrier) fiber.state = State::Ready;
        any_condition = any_condition || fiber.condition;
      }
      if (state == State::Done) break;
    }
    for (Fiber& fiber : all) {
      demand(fiber.copies.empty() || settings().dropped_wait.second != 0,
             "a block ended with copies pending");
      fiber.copies.clear();
    }
  }

  void wait_at_barrier(int line, bool condition = false) const {
    fibers[thread].line = line;
    fibers[thread].condition = condition;
    fibers[thread].suspend(State::AtBarrier);
  }

  void wait_for_warp(const WarpInstruction& instruction) const {
    fibers[thread].instruction = instruction;
    fibers[thread].suspend(State::AtWarpInstruction);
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

void allow_shared_bytes(const std::type_info& kernel, int device, int64_t bytes) {
  demand(bytes <= settings().max_shared_bytes, "more shared memory than the device has");
  machine().allowances[{kernel, device}] = bytes;
  ++record().opt_ins;
}

void launch(const std::type_info& kernel, int device, int64_t blocks, int threads, int64_t shared_bytes,
            const std::function<void()>& thread) {
  Machine& gpu = machine();
  demand(blocks >= 1 && blocks <= std::numeric_limits<int32_t>::max(), "a grid needs 1 to 2^31 - 1 blocks");
  demand(threads >= 1 && threads <= kMaxThreads && threads % kWarp == 0, "a block needs 1 to 32 whole warps");
  demand(shared_bytes <= settings().max_shared_bytes, "more shared memory than the device has");
  demand(shared_bytes <= std::max(kSharedWithoutOptIn, gpu.allowances[{kernel, device}]),
         "more shared memory than the kernel has opted in to on this device");
  ++record().launches;
  gpu.threads = threads;
  gpu.barriers = gpu.waits = {};
  gpu.warp_order.resize(threads / kWarp);
  gpu.shared = std::vector<std::byte>(shared_bytes);  // of the exact size, for AddressSanitizer

  // A step coprime to the number of blocks visits each once.
  auto step = static_cast<int64_t>(gpu.random() % blocks);
  while (std::gcd(step, blocks) != 1) ++step;
  gpu.block = static_cast<int64_t>(gpu.random() % blocks);
  launch_counts_traffic = settings().counts_traffic;
  if (launch_counts_traffic) {
    gpu.traffic.emplace(settings().l2_bytes);
    step = 1;
    gpu.block = 0;
  }
  const auto& runs_block = settings().runs_block;
  for (int64_t i = 0; i < blocks; ++i) {
    if (!runs_block || runs_block(gpu.block, blocks)) gpu.run_block(thread);
    gpu.block = (gpu.block + step) % blocks;
  }
  if (gpu.traffic) gpu.traffic->report(kernel, record());
  gpu.traffic.reset();
  launch_counts_traffic = false;
}

int thread_index() { return machine().thread; }
int64_t block_index() { return machine().block; }
void* shared_memory() { return machine().shared.data(); }

bool barrier(bool condition, const char* file, int line) {
  if (is_at(settings().dropped_barrier, file, line)) return condition;
  Machine& gpu = machine();
  if (gpu.thread == 0) gpu.barriers.add(record().barriers, file, line);
  gpu.wait_at_barrier(line, condition);
  return gpu.any_condition;
}

double shuffle_xor(double value, int distance) {
  demand(distance > 0 && distance < kWarp, "a shuffle reaches outside its warp");
  Fiber& fiber = machine().fibers[machine().thread];
  fiber.offered = value;
  machine().wait_for_warp({WarpInstruction::Kind::Shuffle, distance, 0});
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

void count_access(Access access, const void* address, size_t bytes, const char* file, int line) {
  Machine& gpu = machine();
  gpu.traffic->add(gpu.thread % kWarp,
                   {file, line, static_cast<uint8_t>(bytes), access, gpu.is_shared(address)}, address);
}

void count_atomic(const void* address, size_t bytes, const char* file, int line) {
  check_alignment(address, bytes);
  if (launch_counts_traffic) count_access(Access::Atomic, address, bytes, file, line);
  if (bytes < 16) {
    ++record().scalar_atomics;
    return;
  }
  demand(settings().architecture >= 90, "a vector atomic before sm_90");
  demand(!machine().is_shared(address), "a vector atomic on shared memory");
  ++record().vector_atomics;
}

void demand_tensor_cores() {
  demand(settings().architecture >= 80, "an instruction of sm_80 on an older card");
}

void copy_async(void* to, const void* from, const void* bits, const char* file, int line) {
  Machine& gpu = machine();
  demand_tensor_cores();
  check_alignment(to, 16);
  check_alignment(from, 16);
  demand(gpu.is_shared(to, 16), "an asynchronous copy to outside shared memory");
  demand(!gpu.is_shared(from), "an asynchronous copy from shared memory");
  std::memset(to, 0xff, 16);
  PendingCopy& copy = gpu.fibers[gpu.thread].copies.emplace_back(PendingCopy{to, {}});
  if (bits != nullptr) std::memcpy(copy.bits, bits, sizeof(copy.bits));
  ++record().async_copies;
  if (!launch_counts_traffic) return;
  count_access(Access::Read, bits != nullptr ? from : nullptr, 16, file, line);
  count_access(Access::Write, to, 16, file, line);
}

void wait_for_copies(const char* file, int line) {
  demand_tensor_cores();
  if (is_at(settings().dropped_wait, file, line)) return;
  Machine& gpu = machine();
  gpu.waits.add(record().waits, file, line);
  std::vector<PendingCopy>& copies = gpu.fibers[gpu.thread].copies;
  for (const PendingCopy& copy : copies) std::memcpy(copy.to, copy.bits, sizeof(copy.bits));
  copies.clear();
}

void load_matrices(uint32_t* words, const void* row, bool transposed, const char* file, int line) {
  Machine& gpu = machine();
  demand_tensor_cores();
  check_alignment(row, 16);
  demand(gpu.is_shared(row, 16), "a matrix row outside shared memory");
  if (launch_counts_traffic) count_access(Access::Read, row, 16, file, line);
  const int lane = gpu.thread % kWarp;
  gpu.registers.rows[lane] = row;
  gpu.wait_for_warp({WarpInstruction::Kind::Load, transposed ? 1 : 0, line});
  std::memcpy(words, gpu.registers.a[lane], sizeof(gpu.registers.a[lane]));
}

void multiply_matrices(Factors factors, float* sums, const uint32_t* a, uint32_t b_first, uint32_t b_second,
                       int line) {
  Machine& gpu = machine();
  demand_tensor_cores();
  const int lane = gpu.thread % kWarp;
  WarpRegisters& registers = gpu.registers;
  std::memcpy(registers.a[lane], a, sizeof(registers.a[lane]));
  registers.b[lane][0] = b_first;
  registers.b[lane][1] = b_second;
  std::memcpy(registers.sums[lane], sums, sizeof(registers.sums[lane]));
  gpu.wait_for_warp({WarpInstruction::Kind::Product, static_cast<int>(factors), line});
  std::memcpy(sums, registers.sums[lane], sizeof(registers.sums[lane]));
}

}  // namespace simulator
