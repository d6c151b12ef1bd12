// A pass is linear in its source and in the layer's input. So the spectral form can read bad values as zeros,
// and these kernels add their terms afterwards, tap by tap. The host never learns whether there were any: on
// clean data every thread reads one flag and returns. Each sum belongs to one thread or warp, and repeats
// bitwise.
#include <discosphere/basis/cuda/tile_thread.h>
#include <discosphere/disco/cuda/kernels.h>
#include <discosphere/support/bad_values.h>

#include <cmath>

namespace discosphere::detail::gpu {
namespace {

constexpr int kBlockThreads = 128;
constexpr int64_t kMaxBlocks = 2048;  // fills a large GPU once, so that leaving early takes no time

int64_t blocks_for(int64_t items) { return smaller(ceil_div(items, kBlockThreads), kMaxBlocks); }

constexpr int64_t target_points(const BadValuePass& pass) {
  return pass.source.values.batch * pass.tiling.tile_count * pass.tiling.target.nlon;
}

// One of the tiling's target points, over all samples.
class TargetPoint {
 public:
  DISCOSPHERE_DEVICE TargetPoint(const Tiling& tiling, int64_t number)
      : tiling_(tiling),
        longitude_(static_cast<int>(peel(number, tiling.target.nlon))),
        tile_(tiling.tiles[peel(number, tiling.tile_count)]),
        sample_(number) {}

  // In a field on the target grid.
  DISCOSPHERE_DEVICE int64_t index() const {
    return (sample_ * tiling_.target.nlat + tile_.ring) * tiling_.target.nlon + longitude_;
  }

  DISCOSPHERE_DEVICE bool is_on_marked_ring(const MarkedField& field, int64_t channel) const {
    return is_marked(field, tile_.ring, channel);
  }

  // Of a field on the source grid. The same for all points of a ring.
  DISCOSPHERE_DEVICE bool reaches_marked_ring(const MarkedField& field, int64_t channel) const {
    const RunFinder runs(tiling_, longitude_);
    DISCOSPHERE_KEEP_ROLLED
    for (int arc = tile_.arc_begin; arc < tile_.arc_end; ++arc) {
      if (is_marked(field, runs.on(tiling_, arc).ring, channel)) return true;
    }
    return false;
  }

  // Calls visit(the source point's index, the tap) for its disk, or until `sum` is NaN and cannot change.
  template <class S, class Visit>
  DISCOSPHERE_DEVICE void for_each_tap(const S& sum, const Visit& visit) const {
    const auto nlon = static_cast<int>(tiling_.source.nlon);
    const RunFinder runs(tiling_, longitude_);
    for (int arc = tile_.arc_begin; arc < tile_.arc_end; ++arc) {
      const RingRun run = runs.on(tiling_, arc);
      const int64_t ring_start = (sample_ * tiling_.source.nlat + run.ring) * nlon;
      DISCOSPHERE_KEEP_ROLLED
      for (int n = 0; n < run.length; ++n) {
        if (std::isnan(sum)) return;
        visit(ring_start + (run.first + n) % nlon, int64_t{run.tap} + int64_t{n} * tiling_.tap_step);
      }
    }
  }

 private:
  DISCOSPHERE_DEVICE bool is_marked(const MarkedField& field, int64_t ring, int64_t channel) const {
    return field.marks.rings[(sample_ * field.values.nlat + ring) * field.values.channels + channel] != 0;
  }

  const Tiling& tiling_;
  int longitude_;
  Tile tile_;
  int64_t sample_;
};

template <class T>
DISCOSPHERE_DEVICE Sum<T> value_at(const MarkedField& field, int64_t point, int64_t channel) {
  return widen(
      load_one(reinterpret_cast<const T*>(field.values.data) + point * field.values.channels + channel));
}

// A thread takes one channel of one target point at a time.
template <class T>
struct AddToTarget {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kResidentBlocks = 4;
  using S = Sum<T>;

  BadValuePass pass;
  FunctionChunks chunks;
  WeightStrides strides;
  const T* weight;
  T* target;
  int64_t threads;

  DISCOSPHERE_DEVICE void operator()() const {
    if (*pass.source.marks.any == 0) return;
    const int64_t channels = pass.groups * pass.targets;
    for (int64_t item = item_index(kThreads); item < target_points(pass) * channels; item += threads) {
      const int64_t channel = item % channels;
      const TargetPoint point(pass.tiling, item / channels);
      const S sum = bad_terms(point, channel / pass.targets, channel % pass.targets);
      T* const result = target + point.index() * channels + channel;
      if (sum != 0) store_one(result, narrow<T>(widen(load_one(result)) + sum));
    }
  }

  DISCOSPHERE_DEVICE S bad_terms(const TargetPoint& point, int64_t group, int64_t t) const {
    S sum = 0;
    point.for_each_tap(sum, [&](int64_t source, int64_t tap) {
      if (pass.source.marks.points[source] == 0) return;
      const S* const functions = static_cast<const S*>(pass.table) + tap * chunks.row_size();
      DISCOSPHERE_KEEP_ROLLED
      for (int64_t s = 0; s < pass.sources && !std::isnan(sum); ++s) {
        const S value = value_at<T>(pass.source, source, group * pass.sources + s);
        if (is_good_value(value)) continue;
        S filter = 0;
        DISCOSPHERE_KEEP_ROLLED
        for (int64_t k = 0; k < pass.functions; ++k)
          filter += widen(weight[strides.offset(group, t, s, k)]) * functions[chunks.position(k)];
        sum += filter * value;
      }
    });
    return sum;
  }
};

// A warp takes one number of the gradient at a time, and its lanes share the points of each ring that meets a
// mark.
template <class T>
struct AddToGradient {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kResidentBlocks = 4;
  using S = Sum<T>;

  BadValuePass pass;
  FunctionChunks chunks;
  WeightStrides strides;
  MarkedField layer_input;
  S* gradient;
  int64_t warps;

  DISCOSPHERE_DEVICE void operator()() const {
    if (*pass.source.marks.any == 0 && *layer_input.marks.any == 0) return;
    const int64_t numbers = pass.groups * pass.targets * pass.sources * pass.functions;
    for (int64_t number = item_index(kThreads) / kWarpSize; number < numbers; number += warps) {
      int64_t group = number;
      const int64_t k = peel(group, pass.functions);
      const int64_t s = peel(group, pass.sources);
      const int64_t t = peel(group, pass.targets);
      const int64_t input_channel = group * pass.targets + t;
      const int64_t source_channel = group * pass.sources + s;
      if (layer_input.marks.channels[input_channel] == 0 && pass.source.marks.channels[source_channel] == 0)
        continue;
      const S sum = sum_over_lanes(bad_terms(input_channel, source_channel, k), kWarpSize);
      if (thread_index() % kWarpSize == 0) gradient[strides.offset(group, t, s, k)] += sum;
    }
  }

  // The products in which either factor is bad.
  DISCOSPHERE_DEVICE S bad_terms(int64_t input_channel, int64_t source_channel, int64_t k) const {
    const S* const function = static_cast<const S*>(pass.table) + chunks.position(k);
    const int64_t nlon = pass.tiling.target.nlon;
    S sum = 0;
    for (int64_t first = 0; first < target_points(pass) && !std::isnan(sum); first += nlon) {
      const TargetPoint ring(pass.tiling, first);
      const bool source_has_any = ring.reaches_marked_ring(pass.source, source_channel);
      if (!source_has_any && !ring.is_on_marked_ring(layer_input, input_channel)) continue;
      for (int64_t n = thread_index() % kWarpSize; n < nlon && !std::isnan(sum); n += kWarpSize) {
        const TargetPoint point(pass.tiling, first + n);
        const S factor = value_at<T>(layer_input, point.index(), input_channel);
        if (is_good_value(factor) && !source_has_any) continue;
        point.for_each_tap(sum, [&](int64_t source, int64_t tap) {
          const S value = value_at<T>(pass.source, source, source_channel);
          if (!is_good_value(factor) || !is_good_value(value))
            sum += function[tap * chunks.row_size()] * value * factor;
        });
      }
    }
    return sum;
  }
};

struct FindLargestGood {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kResidentBlocks = 8;
  static constexpr int kCount = kPack<Float16>;

  const Float16* values;
  int64_t count;
  bool packed;
  float* largest;
  int64_t threads;

  DISCOSPHERE_DEVICE void operator()() const {
    float most = 0;
    DISCOSPHERE_UNROLL_TWICE
    for (int64_t first = item_index(kThreads) * kCount; first < count; first += threads * kCount) {
      const auto left = static_cast<int>(smaller<int64_t>(count - first, kCount));
      const Pack<Float16> pack = load<kCount>(values + first, left, packed && left == kCount);
      DISCOSPHERE_UNROLL
      for (int i = 0; i < kCount; ++i) {
        if (is_good_value(pack[i])) most = larger(most, std::abs(pack[i]));
      }
    }
    store_one(largest + item_index(kThreads), most);
  }
};

}  // namespace

void add_bad_terms_to_target(const Gpu& gpu, const BadValuePass& pass, const WeightStrides& strides,
                             const void* weight, void* target) {
  const int64_t blocks = blocks_for(target_points(pass) * pass.groups * pass.targets);
  with_stored_type(pass.source.values.element, [&]<class T>(T) {
    launch(gpu, blocks, 0,
           AddToTarget<T>{pass, FunctionChunks::of(pass.functions), strides, static_cast<const T*>(weight),
                          static_cast<T*>(target), blocks * kBlockThreads});
  });
}

void add_bad_terms_to_gradient(const Gpu& gpu, const BadValuePass& pass, const MarkedField& layer_input,
                               const WeightStrides& strides, void* gradient) {
  const int64_t blocks = blocks_for(pass.groups * pass.targets * pass.sources * pass.functions * kWarpSize);
  with_stored_type(pass.source.values.element, [&]<class T>(T) {
    launch(gpu, blocks, 0,
           AddToGradient<T>{pass, FunctionChunks::of(pass.functions), strides, layer_input,
                            static_cast<Sum<T>*>(gradient), blocks * kBlockThreads / kWarpSize});
  });
}

int64_t largest_good_parts(int64_t count) {
  return blocks_for(ceil_div(count, FindLargestGood::kCount)) * kBlockThreads;
}

void find_largest_good(const Gpu& gpu, const void* values, int64_t count, float* parts) {
  const int64_t threads = largest_good_parts(count);
  launch_items(gpu, threads,
               FindLargestGood{static_cast<const Float16*>(values), count,
                               is_packed(values, FindLargestGood::kCount, Element::Float16), parts, threads});
}

}  // namespace discosphere::detail::gpu
