#include "simulator_traffic.h"

#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <span>

namespace simulator {
namespace {

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;

// Without the nulls, in ascending order.
std::span<uintptr_t> distinct(std::span<uintptr_t> addresses) {
  if (!std::ranges::is_sorted(addresses)) std::ranges::sort(addresses);
  const auto end = std::ranges::unique(addresses).begin();
  return {addresses.begin() + (addresses.front() == 0 ? 1 : 0), end};
}

// A wavefront serves as many lanes as fill the banks once, and one word of each bank. An access is aligned to
// its size, so wider ones collide just where their first words do.
int extra_wavefronts(std::span<uintptr_t> addresses, int bytes) {
  const int lanes = kBanks * kBankBytes / std::max(bytes, kBankBytes);
  for (uintptr_t& address : addresses) address /= kBankBytes;
  int extra = 0;
  for (int first = 0; first < kWarp; first += lanes) {
    std::array<uint8_t, kBanks> words{};
    int most = 1;
    for (const uintptr_t word : distinct(addresses.subspan(first, lanes))) {
      most = std::max<int>(most, ++words[word % kBanks]);
    }
    extra += most - 1;
  }
  return extra;
}

// Without namespaces and template arguments.
std::string plain_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> full(
      abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr), std::free);
  std::string_view name = full ? full.get() : type.name();
  name = name.substr(0, name.find('<'));
  return std::string(name.substr(name.rfind(':') + 1));
}

}  // namespace

Traffic& Traffic::operator+=(const Traffic& other) {
  launches += other.launches;
  global_accesses += other.global_accesses;
  uncoalesced_accesses += other.uncoalesced_accesses;
  requested_bytes += other.requested_bytes;
  global_bytes += other.global_bytes;
  shared_accesses += other.shared_accesses;
  bank_conflicts += other.bank_conflicts;
  return *this;
}

// The lane with the most accesses left goes next, and takes along the lanes that are at the same call. So
// those that skipped a branch or left a loop early wait for it, as on a card.
void TrafficCounter::count_warp() {
  std::array<std::span<const LaneAccess>, kWarp> left;
  std::ranges::copy(lanes_, left.begin());
  for (;;) {
    const auto leader = *std::ranges::max_element(left, {}, &std::span<const LaneAccess>::size);
    if (leader.empty()) break;
    const MemoryInstruction instruction = leader.front().instruction;
    Addresses addresses{};
    for (int lane = 0; lane < kWarp; ++lane) {
      if (left[lane].empty() || left[lane].front().instruction != instruction) continue;
      addresses[lane] = left[lane].front().address;
      left[lane] = left[lane].subspan(1);
    }
    count(instruction, addresses);
  }
  for (std::vector<LaneAccess>& lane : lanes_) lane.clear();
}

void TrafficCounter::count(const MemoryInstruction& instruction, Addresses& addresses) {
  Traffic& traffic = sites_[{instruction.file, instruction.line}];
  if (instruction.shared) {
    ++traffic.shared_accesses;
    traffic.bank_conflicts += extra_wavefronts(addresses, instruction.bytes);
    return;
  }
  const std::span<uintptr_t> touched = distinct(addresses);
  if (touched.empty()) return;
  const int64_t needed = (std::ssize(touched) * instruction.bytes + kSectorBytes - 1) / kSectorBytes;
  for (uintptr_t& address : touched) address /= kSectorBytes;
  const std::span<uintptr_t> sectors = distinct(touched);
  ++traffic.global_accesses;
  traffic.uncoalesced_accesses += std::ssize(sectors) > 2 * needed ? 1 : 0;
  traffic.requested_bytes += std::ssize(sectors) * kSectorBytes;
  for (const uintptr_t sector : sectors) {
    traffic.global_bytes +=
        l2_.touch(sector, instruction.access != Access::Write, instruction.access != Access::Read);
  }
}

void TrafficCounter::report(const std::type_info& kernel, Record& record) const {
  KernelTraffic& of_kernel = record.kernel_traffic[plain_name(kernel)];
  Traffic sum{.launches = 1};
  for (const auto& [site, traffic] : sites_) {
    of_kernel.sites[site] += traffic;
    sum += traffic;
  }
  of_kernel += sum;
  record.traffic += sum;
}

}  // namespace simulator
