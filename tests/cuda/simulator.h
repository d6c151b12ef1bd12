// Runs GPU kernels on the CPU, one fiber for each CUDA thread.
//
// Blocks run one after another. Within a block, a warp runs as far as it can before the next one starts, so
// a missing barrier shows at once. The order of blocks, warps and threads keeps changing, and shared memory
// starts as NaN. An asynchronous copy turns its destination into NaN, and arrives only when its thread waits.
// Whatever CUDA forbids or leaves undefined aborts with a message.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <typeinfo>

namespace simulator {

inline constexpr int kWarp = 32;
inline constexpr uint32_t kTf32Bits = 0xffffe000;

// A call's file and line.
using Site = std::pair<std::string, int>;

enum class Factors : uint8_t { BFloat16, Float16, Tf32 };

// The three operands of mma.sync, and the results of ldmatrix.
enum class Fragment : uint8_t { None, A, B, Sums, Load, TransposedLoad };

enum class Access : uint8_t { Read, Write, Atomic };

struct Settings {
  int device = 0;
  int architecture = 90;
  int64_t l2_bytes = int64_t{256} << 10;  // small, so that small fields take several bands
  int64_t max_shared_bytes = int64_t{227} << 10;
  int64_t work_bytes = 1'000'000'000;
  int multiprocessors = 2;
  bool capturing_graph = false;
  bool counts_traffic = false;  // blocks then run in the order of their indices

  // Planted faults.
  Site dropped_barrier;
  Site dropped_wait;                       // copies may then outlast their block, and are lost
  Fragment wrong_layout = Fragment::None;  // two of its registers change places

  std::function<bool(int64_t block, int64_t blocks)> runs_block;  // all, if absent
};

// Of the accesses that go through the primitives. An access is one instruction of a warp.
struct Traffic {
  int64_t launches = 0;
  int64_t global_accesses = 0;
  int64_t uncoalesced_accesses = 0;  // touch over twice the sectors that their distinct bytes would fill
  int64_t requested_bytes = 0;       // the 32-byte sectors of each access
  int64_t global_bytes = 0;          // to or from device memory, behind an L2 that is cold at each launch
  int64_t shared_accesses = 0;
  int64_t bank_conflicts = 0;  // extra wavefronts

  Traffic& operator+=(const Traffic& other);
};

struct KernelTraffic : Traffic {
  std::map<Site, Traffic> sites;  // by the call of the primitive
};

struct Record {
  int64_t launches = 0;
  int64_t opt_ins = 0;
  int64_t scalar_atomics = 0;
  int64_t vector_atomics = 0;
  int64_t matrix_products = 0;  // per warp, of any type
  int64_t tf32_products = 0;
  int64_t matrix_loads = 0;  // per warp
  int64_t async_copies = 0;  // per thread
  int64_t waits_for_stream = 0;
  int flash_attentions = 0;  // calls of those two kernels of LibTorch, forward and backward
  int efficient_attentions = 0;
  std::set<Site> barriers;
  std::set<Site> waits;  // for copies
  Traffic traffic;
  std::map<std::string, KernelTraffic> kernel_traffic;  // by name, without template arguments
};

Settings& settings();
Record& record();

void allow_shared_bytes(const std::type_info& kernel, int device, int64_t bytes);
void launch(const std::type_info& kernel, int device, int64_t blocks, int threads, int64_t shared_bytes,
            const std::function<void()>& thread);

// The rest is for kernels.
int thread_index();
int64_t block_index();
void* shared_memory();
bool barrier(bool condition, const char* file, int line);  // whether it holds in any thread
double shuffle_xor(double value, int distance);
double block_sum(double value);
void check_alignment(const void* address, size_t bytes);
void count_atomic(const void* address, size_t bytes, const char* file, int line);

inline bool launch_counts_traffic = false;  // a variable, since every access asks
void count_access(Access access, const void* address, size_t bytes, const char* file, int line);

void demand_tensor_cores();
// `bits` are the 16 bytes that will arrive, or null for zeros.
void copy_async(void* to, const void* from, const void* bits, const char* file, int line);
void wait_for_copies(const char* file, int line);
void load_matrices(uint32_t* words, const void* row, bool transposed, const char* file, int line);
void multiply_matrices(Factors factors, float* sums, const uint32_t* a, uint32_t b_first, uint32_t b_second,
                       int line);

}  // namespace simulator
