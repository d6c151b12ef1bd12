// How much the CPU kernels take at once. The cost model counts their work in the same pieces.
#pragma once

#include <cstdint>

namespace discosphere::detail {

// The tiled and the flat kernel's. Their gathered values, points × K × channels, stay in L2 beside the
// weights.
inline constexpr int64_t kTilePoints = 96;

// Of a matrix product's register tile.
inline constexpr int kProductRows = 6;

// The folded kernel's register tile: so many target channels, times so many vectors along a ring, or taps for
// the gradient.
inline constexpr int kFoldedTargets = 3;
constexpr int folded_span(int64_t registers) { return registers == 32 ? 8 : 4; }

// The vectors of real parts in the spectral kernel's block of modes.
constexpr int mode_block_vectors(int64_t registers) { return registers == 32 ? 2 : 1; }

}  // namespace discosphere::detail
