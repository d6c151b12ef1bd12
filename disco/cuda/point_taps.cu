// The stencil on flat grids. A thread keeps one pack of one point's channels under a few functions in
// registers, and walks that point's disk. The threads of a point read the same runs and values, which a warp
// broadcasts.
#include <discosphere/disco/cuda/channel_pack.h>

namespace discosphere::detail::gpu {
namespace {

constexpr int kPointThreads = 128;

// More would not leave the sums of a 16-bit type their registers.
constexpr int kPointFunctions = 5;

int64_t point_items(const PointBand& band, Element element) {
  return band.rows.size() * ceil_div(band.columns.functions, kPointFunctions) *
         pack_count(band.columns, kPackBytes / bytes_of(element));
}

template <class T>
class DiskWalker {
 public:
  using S = Sum<T>;

  DISCOSPHERE_DEVICE explicit DiskWalker(const PointBand& band)
      : band_(band),
        row_(item_index(kPointThreads)),
        pack_(band.columns, peel(row_, pack_count(band.columns, kPack<T>))),
        first_function_(static_cast<int>(peel(row_, ceil_div(band.columns.functions, kPointFunctions))) *
                        kPointFunctions) {}

  DISCOSPHERE_DEVICE bool works() const { return row_ < band_.rows.size(); }
  DISCOSPHERE_DEVICE int channels() const { return pack_.count; }
  DISCOSPHERE_DEVICE bool has_function(int f) const { return first_function_ + f < band_.columns.functions; }

  DISCOSPHERE_DEVICE int64_t matrix_offset(int f) const {
    return row_ * band_.columns.size() + pack_.column + (first_function_ + f) * band_.columns.padded_width;
  }

  // Calls visit(offset in the filtered field, the functions' values) for each tap.
  template <class Visit>
  DISCOSPHERE_DEVICE void for_each_tap(const Visit& visit) const {
    const PointStencil& stencil = band_.stencil;
    const auto size = static_cast<int>(band_.columns.functions);
    int64_t sample = band_.rows.begin + row_;
    const int64_t target = peel(sample, stencil.targets);

    Values<FunctionImage, kPointFunctions> functions{};
    DISCOSPHERE_UNROLL
    for (int f = 0; f < kPointFunctions; ++f) {
      if (has_function(f))
        functions[f] =
            stencil.functions[stencil.neighbors.images[target].mirrors * size + first_function_ + f];
    }

    const int64_t channels = band_.columns.filtered().padded_size();
    const int64_t start = sample * stencil.sources * channels + pack_.channel;
    const Disk& disk = stencil.neighbors.disk_of(target);
    const S* table = static_cast<const S*>(stencil.values) + disk.first_tap * size;
    NeighborCursor cursor(stencil.neighbors, target);
    DISCOSPHERE_KEEP_ROLLED
    for (int left = disk.taps; left > 0; --left, table += size) {
      const int64_t point = cursor.next();
      if (point < 0) continue;
      Values<S, kPointFunctions> values;
      DISCOSPHERE_UNROLL
      for (int f = 0; f < kPointFunctions; ++f)
        values[f] = functions[f].sign * load_one(table + functions[f].function);
      visit(start + point * channels, values);
    }
  }

 private:
  const PointBand& band_;
  int64_t row_;  // of the matrix
  ChannelPack<T> pack_;
  int first_function_;
};

template <class T>
struct ExpandPoints {
  static constexpr int kThreads = kPointThreads;
  static constexpr int kResidentBlocks = 4;

  PointBand band;
  const T* filtered;
  T* matrix;

  DISCOSPHERE_DEVICE void operator()() const {
    const DiskWalker<T> walker(band);
    if (!walker.works()) return;
    Values<Pack<T>, kPointFunctions> sums{};
    walker.for_each_tap([&](int64_t offset, const Values<Sum<T>, kPointFunctions>& values) {
      const Pack<T> field = load<kPack<T>>(filtered + offset);
      DISCOSPHERE_UNROLL
      for (int f = 0; f < kPointFunctions; ++f) sums[f].add(values[f], field);
    });
    DISCOSPHERE_UNROLL
    for (int f = 0; f < kPointFunctions; ++f) {
      if (walker.has_function(f)) store(matrix + walker.matrix_offset(f), sums[f]);
    }
  }
};

template <class T>
struct ScatterPoints {
  static constexpr int kThreads = kPointThreads;
  static constexpr int kResidentBlocks = 4;

  PointBand band;
  const T* matrix;
  Sum<T>* filtered;
  bool allow_vector_atomics;

  DISCOSPHERE_DEVICE void operator()() const {
    const DiskWalker<T> walker(band);
    if (!walker.works()) return;
    Values<Pack<T>, kPointFunctions> row{};
    DISCOSPHERE_UNROLL
    for (int f = 0; f < kPointFunctions; ++f) {
      if (walker.has_function(f)) row[f] = load<kPack<T>>(matrix + walker.matrix_offset(f));
    }
    walker.for_each_tap([&](int64_t offset, const Values<Sum<T>, kPointFunctions>& values) {
      Pack<T> share{};
      DISCOSPHERE_UNROLL
      for (int f = 0; f < kPointFunctions; ++f) share.add(values[f], row[f]);
      add_atomically(filtered + offset, share, walker.channels(), allow_vector_atomics);
    });
  }
};

}  // namespace

void expand_points(const Gpu& gpu, const PointBand& band, Element element, const void* filtered,
                   void* matrix) {
  with_stored_type(element, [&]<class T>(T) {
    launch_items(gpu, point_items(band, element),
                 ExpandPoints<T>{band, static_cast<const T*>(filtered), static_cast<T*>(matrix)});
  });
}

void scatter_points(const Gpu& gpu, const PointBand& band, Element element, const void* matrix,
                    void* filtered) {
  with_stored_type(element, [&]<class T>(T) {
    launch_items(gpu, point_items(band, element),
                 ScatterPoints<T>{band, static_cast<const T*>(matrix), static_cast<Sum<T>*>(filtered),
                                  gpu.allow_vector_atomics()});
  });
}

}  // namespace discosphere::detail::gpu
