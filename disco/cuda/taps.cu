// The direct stencil. A thread keeps one pack of channels under one chunk of functions in registers, so that
// each load of the field feeds a whole chunk of products. Neighbouring points share their loads in L1.
#include <discosphere/basis/cuda/tile_thread.h>
#include <discosphere/disco/cuda/channel_pack.h>

namespace discosphere::detail::gpu {
namespace {

// A pack of a 16-bit type has twice the sums. These shapes leave a thread 168 registers for them, and 128 for
// the other types.
constexpr int block_threads(int64_t element_bytes) { return element_bytes == 2 ? 128 : 256; }
constexpr int resident_blocks(int64_t element_bytes) { return element_bytes == 2 ? 3 : 2; }

constexpr int64_t kMaxSlices = 16;  // the leading thread sums them one by one

// How a point's packs are dealt to blocks: in equal shares of at most a warp.
struct Lanes {
  int64_t packs;
  int64_t shares;
  int count;

  Lanes(const Columns& columns, Element element)
      : packs(pack_count(columns, kPackBytes / bytes_of(element))),
        shares(ceil_div(packs, kWarpSize)),
        count(static_cast<int>(ceil_div(packs, shares))) {}
};

struct Layout {
  StencilBand stencil;
  FunctionChunks chunks;
  Lanes lanes;

  Layout(const StencilBand& band, Element element)
      : stencil(band), chunks(FunctionChunks::of(band.columns.functions)), lanes(band.columns, element) {}

  int64_t blocks() const {
    return stencil.tiling.tile_count * stencil.samples.size() * lanes.shares * chunks.count;
  }
};

struct BlockPlace {
  int64_t chunk;
  int64_t share;
  int64_t sample;  // within the band
  int64_t tile;

  DISCOSPHERE_DEVICE explicit BlockPlace(const Layout& layout) : tile(block_index()) {
    chunk = peel(tile, layout.chunks.count);
    share = peel(tile, layout.lanes.shares);
    sample = peel(tile, layout.stencil.samples.end - layout.stencil.samples.begin);
  }
};

template <class T, int Functions>
class TapWalker {
 public:
  DISCOSPHERE_DEVICE explicit TapWalker(const Layout& layout)
      : layout_(layout),
        place_(layout),
        thread_(layout.stencil.tiling.tiles[place_.tile], layout.lanes.count),
        pack_(layout.stencil.columns, place_.share * thread_.lanes + thread_.lane) {}

  DISCOSPHERE_DEVICE const TileThread& thread() const { return thread_; }
  DISCOSPHERE_DEVICE int channels() const { return pack_.count; }
  DISCOSPHERE_DEVICE bool works() const {
    return thread_.has_point && place_.share * thread_.lanes + thread_.lane < layout_.lanes.packs;
  }
  DISCOSPHERE_DEVICE bool has_function(int f) const {
    return place_.chunk * Functions + f < layout_.stencil.columns.functions;
  }

  DISCOSPHERE_DEVICE int64_t matrix_offset(int f) const {
    const Tiling& tiling = layout_.stencil.tiling;
    const Columns& columns = layout_.stencil.columns;
    const int64_t ring =
        place_.sample * (tiling.rings.end - tiling.rings.begin) + thread_.tile.ring - tiling.rings.begin;
    return (ring * tiling.target.nlon + thread_.point) * columns.size() + pack_.column +
           (place_.chunk * Functions + f) * columns.padded_width;
  }

  // Calls visit(offset in the filtered field, the functions' values) for this slice's taps.
  template <class Visit>
  DISCOSPHERE_DEVICE void for_each_tap(const Visit& visit) const {
    const Tiling& tiling = layout_.stencil.tiling;
    const int64_t channels = layout_.stencil.columns.filtered().padded_size();
    const int64_t row_size = layout_.chunks.row_size();
    const int64_t first_ring = (layout_.stencil.samples.begin + place_.sample) * tiling.source.nlat -
                               layout_.stencil.first_filtered_ring;
    const int64_t start = first_ring * tiling.source.nlon * channels + pack_.channel;
    const auto* const table =
        static_cast<const Sum<T>*>(layout_.stencil.values) + place_.chunk * layout_.chunks.stride();
    thread_.for_each_tap(tiling, [&](int64_t point, int64_t tap) {
      visit(start + point * channels, load_chunk<Functions>(table + tap * row_size));
    });
  }

 private:
  const Layout& layout_;
  BlockPlace place_;
  TileThread thread_;
  ChannelPack<T> pack_;
};

template <class T, int Functions>
struct ExpandTaps {
  static constexpr int kThreads = block_threads(sizeof(T));
  static constexpr int kResidentBlocks = resident_blocks(sizeof(T));

  Layout layout;
  const T* filtered;
  T* matrix;

  DISCOSPHERE_DEVICE void operator()() const {
    const TapWalker<T, Functions> walker(layout);
    Values<Pack<T>, Functions> sums{};
    if (walker.works()) {
      walker.for_each_tap([&](int64_t offset, const ChunkValues<Sum<T>, Functions>& values) {
        const Pack<T> field = load<kPack<T>>(filtered + offset);
        DISCOSPHERE_UNROLL
        for (int f = 0; f < Functions; ++f) sums[f].add(values[f], field);
      });
    }
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) {
      walker.thread().template sum_slices<kThreads>(sums[f]);
      if (walker.works() && walker.thread().leads() && walker.has_function(f)) {
        store(matrix + walker.matrix_offset(f), sums[f]);
      }
    }
  }
};

template <class T, int Functions>
struct ScatterTaps {
  static constexpr int kThreads = block_threads(sizeof(T));
  static constexpr int kResidentBlocks = resident_blocks(sizeof(T));

  Layout layout;
  const T* matrix;
  Sum<T>* filtered;
  bool allow_vector_atomics;

  DISCOSPHERE_DEVICE void operator()() const {
    const TapWalker<T, Functions> walker(layout);
    if (!walker.works()) return;
    Values<Pack<T>, Functions> row{};
    DISCOSPHERE_UNROLL
    for (int f = 0; f < Functions; ++f) {
      if (walker.has_function(f)) row[f] = load<kPack<T>>(matrix + walker.matrix_offset(f));
    }
    walker.for_each_tap([&](int64_t offset, const ChunkValues<Sum<T>, Functions>& values) {
      Pack<T> share{};
      DISCOSPHERE_UNROLL
      for (int f = 0; f < Functions; ++f) share.add(values[f], row[f]);
      add_atomically(filtered + offset, share, walker.channels(), allow_vector_atomics);
    });
  }
};

}  // namespace

TileOptions stencil_tile_options(const Columns& columns, Element element, int64_t band_rings) {
  return {block_threads(bytes_of(element)) / Lanes(columns, element).count, kMaxSlices, band_rings};
}

void expand_taps(const Gpu& gpu, const StencilBand& stencil, Element element, const void* filtered,
                 void* matrix) {
  const Layout layout(stencil, element);
  with_stored_type(element, [&]<class T>(T) {
    with_chunk_size(layout.chunks, [&](auto size) {
      launch(gpu, layout.blocks(), block_threads(sizeof(T)) * sizeof(Pack<T>),
             ExpandTaps<T, decltype(size)::value>{layout, static_cast<const T*>(filtered),
                                                  static_cast<T*>(matrix)});
    });
  });
}

void scatter_taps(const Gpu& gpu, const StencilBand& stencil, Element element, const void* matrix,
                  void* filtered) {
  const Layout layout(stencil, element);
  with_stored_type(element, [&]<class T>(T) {
    with_chunk_size(layout.chunks, [&](auto size) {
      launch(
          gpu, layout.blocks(), 0,
          ScatterTaps<T, decltype(size)::value>{layout, static_cast<const T*>(matrix),
                                                static_cast<Sum<T>*>(filtered), gpu.allow_vector_atomics()});
    });
  });
}

}  // namespace discosphere::detail::gpu
