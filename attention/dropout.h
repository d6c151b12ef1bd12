// Which attention weights drop out. Each one's fate is a hash (SplitMix64) of the seed and its position, so
// the backward pass finds the same ones without a stored mask, on any device.
#pragma once

#include <cstdint>

namespace discosphere::detail {

// The weights of some consecutive queries, as [batch · heads][query][key].
struct DropoutBlock {
  double rate;
  int64_t all_queries;
  int64_t first_query;
  int64_t queries;
  int64_t keys;

  // The position of a row's first weight among all weights.
  constexpr int64_t row_start(int64_t row) const {
    return (row / queries * all_queries + first_query + row % queries) * keys;
  }

  // What a kept weight is multiplied by.
  constexpr double factor() const { return rate < 1 ? 1 / (1 - rate) : 0; }

  constexpr bool keeps(int64_t seed, int64_t position) const {
    uint64_t hash = static_cast<uint64_t>(seed) + static_cast<uint64_t>(position) * 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
    return ((hash ^ (hash >> 31)) >> 11) >= static_cast<uint64_t>(rate * 0x1p53);
  }
};

}  // namespace discosphere::detail
