// The convolution kernels that Choices::fused_kernels allows. None takes float64.
#pragma once

#include <discosphere/disco/cuda/kernels.h>

namespace discosphere::detail::gpu {

// A direct pass over all its rings and samples at once. Channels mix on the tiling's target grid.
struct DirectPass {
  Tiling tiling;
  const float* values;  // [tap][chunk][function]
  int functions;
  int groups;
  int filtered_channels;  // per group
  int mixed_channels;
  ConstField filtered;
};

// ---- Gathering and mixing in shared memory ----

struct FusedTile {
  static constexpr int kRows = 64;      // points, or slices of points
  static constexpr int kChannels = 16;  // gathered at once
  static constexpr int kMixedForGradient = 64;
  static constexpr TileOptions kOptions{kRows, 8, TileOptions::kOneBand};  // a point's slices share a warp

  // How many mixed channels share a block's gather; 0 if this card cannot run the kernels.
  static int mixed_channels(const Gpu& gpu, Element element);
};

// `weight` is [group][mixed channel][function][filtered channel], the last padded with zeros to kChannels.
// `bias` may be null.
void gather_and_mix(const Gpu& gpu, const DirectPass& pass, const void* weight, const void* bias,
                    Field mixed);

// Writes the weight's gradient as fused_gradient_parts() float32 sums, each laid out as that weight.
void gather_and_correlate(const Gpu& gpu, const DirectPass& pass, ConstField mixed, float* parts);
int64_t fused_gradient_parts(const Gpu& gpu, const DirectPass& pass);

// ---- Narrow groups, with the weights folded into the filter. The tiling has one tile per ring. ----

struct FoldedTile {
  static constexpr int kThreads = 256;  // also the most filtered channels of a group
  static constexpr int kSlots = 12;     // values of a table's row, taken in one walk over the taps
};

void fold_and_gather(const Gpu& gpu, const DirectPass& pass, const WeightStrides& strides, const void* weight,
                     const void* bias, Field mixed);

// Writes the weight's gradient as folded_gradient_parts() float32 sums, each [function][group][mixed channel]
// [filtered channel].
void correlate_folded(const Gpu& gpu, const DirectPass& pass, ConstField mixed, float* parts);
int64_t folded_gradient_parts(const Gpu& gpu, const DirectPass& pass);

// ---- The spectral stencil and mixing in one kernel, for groups with one filtered channel ----

struct ModeMixing {
  static constexpr int kMostFunctions = 12;
  static constexpr int kMostMixed = 256;

  ModeBand band;
  int groups;
  int mixed_channels;   // per group
  const float* weight;  // [mixed channel of the group][function][group]
};

// Fills `mixed`, the spectra of the band's targets. With `factors`, which are such spectra too, it adds the
// weight's gradient into mode_gradient_parts() sums, each [function][mixed channel]. Either may be null.
void expand_and_mix_modes(const Gpu& gpu, const ModeMixing& mixing, const float* filtered, float* mixed,
                          const float* factors, float* parts);
int64_t mode_gradient_parts(const Gpu& gpu, int64_t groups, int64_t mixed_channels);

// The adjoint. It needs the links from the sources' side too, and all sources that the targets are linked to.
void spread_and_contract_modes(const Gpu& gpu, const ModeMixing& mixing, const int32_t* source_link_begin,
                               const Link* source_links, const float* mixed, float* filtered);

// ---- FFTs that read and write channels-last ----

struct RingFft {
  static constexpr int kColumns = 16;  // rings of one channel each, per block

  const float* roots = nullptr;        // e^(−2πij / nlon) for j < nlon, as real and imaginary part
  const int32_t* positions = nullptr;  // where the transform of half the length leaves each mode

  // Into how many shorter ones a transform of this length is split; 0 if it cannot be.
  static constexpr int first_radix(int64_t length) {
    if (length % 2 == 0) return length % 4 == 0 ? 4 : 2;
    if (length % 3 == 0) return 3;
    return length % 5 == 0 ? 5 : 0;
  }

  static constexpr bool has_length(int64_t nlon) {
    int64_t rest = nlon / 2;
    while (rest > 1 && first_radix(rest) != 0) rest /= first_radix(rest);
    return nlon % 2 == 0 && rest == 1;
  }

  static constexpr int64_t shared_bytes(int64_t nlon) { return nlon * kColumns * 4; }
};

// `rings` describes the field. Spectra are float32, [slot][mode][real, imaginary][channel], with `channels`.
// A bad value becomes zero and is marked.
void analyze_rings(const Gpu& gpu, const RingFft& fft, const Transposition& rings, const void* field,
                   const PaddedChannels& channels, float* spectra, BadValueMarks marks);
// The unnormalised inverse. `bias` may be null.
void synthesize_rings(const Gpu& gpu, const RingFft& fft, const Transposition& rings, void* field,
                      const PaddedChannels& channels, const float* spectra, const void* bias);

}  // namespace discosphere::detail::gpu
