// Joins the memory accesses of a warp's threads into instructions, and counts what those would cost on a
// card.
#pragma once

#include "simulator.h"
#include "simulator_cache.h"

#include <array>
#include <vector>

namespace simulator {

// What the lanes of one instruction have in common.
struct MemoryInstruction {
  const char* file;
  int line;
  uint8_t bytes;  // per lane
  Access access;
  bool shared;

  bool operator==(const MemoryInstruction& other) const = default;
};

// For one launch.
class TrafficCounter {
 public:
  explicit TrafficCounter(int64_t l2_bytes) : l2_(l2_bytes) {}

  // A null address takes part in the instruction and touches nothing.
  void add(int lane, const MemoryInstruction& instruction, const void* address) {
    lanes_[lane].push_back({instruction, reinterpret_cast<uintptr_t>(address)});
  }

  // Call this wherever all lanes of the warp meet, and before another warp runs.
  void count_warp();

  void report(const std::type_info& kernel, Record& record) const;

 private:
  struct LaneAccess {
    MemoryInstruction instruction;
    uintptr_t address;
  };
  using Addresses = std::array<uintptr_t, kWarp>;

  void count(const MemoryInstruction& instruction, Addresses& addresses);

  std::array<std::vector<LaneAccess>, kWarp> lanes_;
  SectorCache l2_;
  std::map<std::pair<const char*, int>, Traffic> sites_;
};

}  // namespace simulator
