// The GPU kernels of convolution.
//
// Channels mix on one of a layer's two grids, the mixed grid; the other is the filtered grid. Between stencil
// and mixing lies the expanded matrix, with a row for each mixed point, or for each real and imaginary part
// of a mixed mode, and a column for each basis function and filtered channel. It only ever exists for one
// band of rings.
#pragma once

#include <discosphere/basis/cuda/tiling.h>
#include <discosphere/basis/neighbor_view.h>
#include <discosphere/support/field.h>

#include <algorithm>

namespace discosphere::detail::gpu {

// The columns of the expanded matrix: [block][function][channel]. A block is a group of channels if cuBLAS
// mixes them, and else all channels. Zeros pad each to whole packs, here and in the filtered field and its
// spectra.
struct Columns {
  int64_t blocks;
  int64_t functions;
  int64_t width;
  int64_t padded_width;

  constexpr int64_t size() const { return blocks * functions * padded_width; }
  constexpr PaddedChannels filtered() const { return {blocks, width, padded_width}; }
};

// A thread sums a chunk of the basis functions at once. Tables hold each chunk padded to whole packs.
struct FunctionChunks {
  static constexpr int kSmall = 4;
  static constexpr int kLarge = 9;  // the usual 3 × 3

  int64_t size;
  int64_t count;

  // Loading a pack of channels costs about as much as three functions' products.
  static constexpr FunctionChunks of(int64_t functions) {
    const int64_t small = ceil_div(functions, kSmall);
    const int64_t large = ceil_div(functions, kLarge);
    return small * (kSmall + 3) <= large * (kLarge + 3) ? FunctionChunks{kSmall, small}
                                                        : FunctionChunks{kLarge, large};
  }

  constexpr int64_t stride() const { return (size + 3) / 4 * 4; }
  constexpr int64_t row_size() const { return count * stride(); }
  constexpr int64_t position(int64_t function) const { return function / size * stride() + function % size; }
};

// ---- The stencil, tap by tap ----

struct StencilBand {
  Tiling tiling;       // with the mixed grid as its target
  const void* values;  // [tap][chunk][function], in the type of the sums
  Columns columns;
  Range samples;
  int64_t first_filtered_ring;  // where the filtered field's memory starts, counting the rings of all samples
};

TileOptions stencil_tile_options(const Columns& columns, Element element, int64_t band_rings);

// Gathers the filtered field into the matrix, which has the same element type.
void expand_taps(const Gpu& gpu, const StencilBand& stencil, Element element, const void* filtered,
                 void* matrix);

// The adjoint: adds the matrix into a filtered field of sums, with atomics.
void scatter_taps(const Gpu& gpu, const StencilBand& stencil, Element element, const void* matrix,
                  void* filtered);

// ---- The stencil on flat grids, point by point ----

// A FlatStencil's table for one direction, in device memory.
struct PointStencil {
  NeighborView neighbors;
  const FunctionImage* functions;  // [mirrors][k]
  const void* values;              // [tap][k], in the type of the sums
  int64_t sources;                 // points per sample
  int64_t targets;
};

struct PointBand {
  PointStencil stencil;
  Columns columns;
  Range rows;  // the target points in the matrix, counting those of all samples
};

// As expand_taps and scatter_taps, with the whole filtered field.
void expand_points(const Gpu& gpu, const PointBand& band, Element element, const void* filtered,
                   void* matrix);
void scatter_points(const Gpu& gpu, const PointBand& band, Element element, const void* matrix,
                    void* filtered);

// ---- The stencil, mode by mode. Spectra have the type of the sums. ----

// Rings are numbered by their slots in a list. A link ties a target ring to a source ring.
struct Link {
  int32_t slot;
  int32_t filter;
};

// A ring's spectrum is [mode][real, imaginary][channel], for the modes 0 to nlon / 2.
struct ModeBand {
  Element element;            // of the matrix
  const int32_t* link_begin;  // per target slot
  const Link* links;
  const void* filters;  // [filter][mode of the common circle][chunk][function]
  const uint8_t* odd;   // per function: whether its spectrum is imaginary, not real
  bool adjoint;         // the target is the layer's input
  int64_t source_nlon;
  int64_t target_nlon;
  int64_t circle;
  Columns columns;
  // The slots that the memory on either side holds. Links to other sources are left out.
  Range sources;
  Range targets;
};

// Fills the matrix from the sources' spectra.
void expand_modes(const Gpu& gpu, const ModeBand& band, const void* spectra, void* matrix);

// Adds what the matrix gives them to the targets' spectra. This matrix has the type of the sums.
void contract_modes(const Gpu& gpu, const ModeBand& band, const void* matrix, void* spectra);

// Flags on the device that start at zero, and tell which parts of a field hold a bad value.
struct BadValueMarks {
  uint8_t* any = nullptr;
  uint8_t* channels = nullptr;  // [channel]
  uint8_t* points = nullptr;    // [sample][ring][longitude]
  uint8_t* rings = nullptr;     // [sample][ring][channel]
};

// FFTs take [slot][channel][position] in the type of the sums, and everything else [ring][position][channel].
struct Transposition {
  Element element;       // of the channels-last side
  const int32_t* rings;  // of each slot; null if they are the same
  int64_t slots;
  int64_t length;
  PaddedChannels channels;  // of the channels-last side. Its padding is neither read nor written.
  const float* factor;      // on the device; may be null
};

// How much of the spectra goes through cuFFT at once. It holds up to four times that: its input, a copy to
// destroy, its result and its work area. Twice L2 is enough to hide the host's work behind.
inline int64_t fft_chunk_bytes(const Gpu& gpu) { return std::min(2 * gpu.l2_bytes, gpu.work_bytes / 10); }

// With `marks`, a bad value becomes zero and is marked.
void to_channels_first(const Gpu& gpu, const Transposition& shape, const void* from, void* to,
                       BadValueMarks marks = {});
// `bias` may be null, and has the type of `to`.
void to_channels_last(const Gpu& gpu, const Transposition& shape, const void* from, const void* bias,
                      void* to);

// ---- The terms of bad values, which the FFTs leave out ----

struct MarkedField {
  ConstField values;
  BadValueMarks marks;
};

struct BadValuePass {
  Tiling tiling;      // with one tile per target ring
  const void* table;  // as StencilBand's values
  int64_t functions;
  int64_t groups;
  int64_t sources;  // channels per group
  int64_t targets;
  MarkedField source;
};

// Of the weight or its gradient.
struct WeightStrides {
  int64_t group;
  int64_t target;
  int64_t source;
  int64_t function;

  constexpr int64_t offset(int64_t g, int64_t t, int64_t s, int64_t k) const {
    return g * group + t * target + s * source + k * function;
  }
};

void add_bad_terms_to_target(const Gpu& gpu, const BadValuePass& pass, const WeightStrides& strides,
                             const void* weight, void* target);
// The gradient has the type of the sums.
void add_bad_terms_to_gradient(const Gpu& gpu, const BadValuePass& pass, const MarkedField& layer_input,
                               const WeightStrides& strides, void* gradient);

// Writes the largest size of a good value in each of largest_good_parts(count) parts of some float16 numbers.
void find_largest_good(const Gpu& gpu, const void* values, int64_t count, float* parts);
int64_t largest_good_parts(int64_t count);

// ---- Mixing for groups too narrow for cuBLAS. The matrix has one block. ----

struct NarrowMixing {
  Element element;
  int64_t rows;
  int64_t groups;
  int64_t mixed_channels;  // channels per group
  int64_t filtered_channels;
  Columns columns;
};

// `weight` is [function][filtered channel of the group][mixed channel]. `bias` may be null.
void mix_narrow(const Gpu& gpu, const NarrowMixing& mixing, const void* matrix, const void* weight,
                const void* bias, void* mixed);

// The adjoint. `weight` is [mixed channel of the group][function][filtered channel].
void spread_narrow(const Gpu& gpu, const NarrowMixing& mixing, const void* mixed, const void* weight,
                   void* matrix);

// Adds the weight's gradient into `parts` sums, each laid out as spread_narrow's weight.
void correlate_narrow(const Gpu& gpu, const NarrowMixing& mixing, const void* matrix, const void* mixed,
                      int64_t parts, void* sums);

}  // namespace discosphere::detail::gpu
