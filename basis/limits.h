// Sizes past which options are refused before anything is allocated. All lie above real use.
#pragma once

#include <cstdint>

namespace discosphere::detail {

inline constexpr int64_t kMaxRings = 16385;              // 0.011°
inline constexpr int64_t kMaxLongitudes = 65536;         // 0.0055°
inline constexpr int64_t kMaxPoints = int64_t{1} << 26;  // of a layer with a flat grid
inline constexpr int64_t kMaxHealpixSide = 2048;
inline constexpr int64_t kMaxBasisSize = 1024;
inline constexpr int64_t kMaxRingPairs = int64_t{1} << 23;
inline constexpr int64_t kMaxTableValues = int64_t{1} << 30;  // 8 GiB: K = 90 with a cutoff of π at 1°

inline constexpr int64_t kMaxAttentionPairs = int64_t{1} << 30;  // on flat grids: 1 to 6 GiB

}  // namespace discosphere::detail
