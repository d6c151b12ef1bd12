// L2, as a fully associative write-back cache that evicts the sector least recently used.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

namespace simulator {

inline constexpr int kSectorBytes = 32;

class SectorCache {
 public:
  explicit SectorCache(int64_t bytes) : room_(bytes / kSectorBytes) { ends_.older = ends_.newer = &ends_; }
  SectorCache(const SectorCache&) = delete;
  SectorCache& operator=(const SectorCache&) = delete;

  // Returns the bytes that this moves to or from device memory. A write is charged when it dirties the
  // sector, and fetches nothing.
  int touch(uintptr_t number, bool reads, bool writes) {
    Sector& sector = pages_[number / kPageSectors][number % kPageSectors];
    const bool present = sector.older != nullptr;
    const int moves = (reads && !present ? 1 : 0) + (writes && !sector.dirty ? 1 : 0);
    const bool dirty = sector.dirty || writes;
    if (present) remove(sector);
    sector = {ends_.older, &ends_, dirty};
    sector.older->newer = ends_.older = &sector;
    if (--room_ < 0) remove(*ends_.newer);
    return moves * kSectorBytes;
  }

 private:
  static constexpr int kPageSectors = 128;

  struct Sector {
    Sector* older = nullptr;
    Sector* newer = nullptr;
    bool dirty = false;
  };

  void remove(Sector& sector) {
    sector.older->newer = sector.newer;
    sector.newer->older = sector.older;
    sector = {};
    ++room_;
  }

  int64_t room_;
  Sector ends_;  // closes the ring of the sectors present, between the newest and the oldest
  std::unordered_map<uintptr_t, std::array<Sector, kPageSectors>> pages_;
};

}  // namespace simulator
