// A thread's place in its block's tile.
#pragma once

#include <discosphere/basis/cuda/tiling.h>
#include <discosphere/gpu/packs.h>

namespace discosphere::detail::gpu {

// A target point, split so that finding its runs takes no division.
class RunFinder {
 public:
  DISCOSPHERE_DEVICE RunFinder(const Tiling& tiling, int point)
      : phase_(point % tiling.phases), shift_(point / tiling.phases * tiling.shift) {}

  DISCOSPHERE_DEVICE RingRun on(const Tiling& tiling, int arc) const {
    RingRun run = load_one(tiling.runs + (arc * tiling.phases + phase_));
    run.first += shift_;
    return run;
  }

 private:
  int phase_;
  int shift_;
};

struct TileThread {
  Tile tile;
  int lanes;
  int lane;
  int slice;
  bool has_point;  // the other threads only keep the barriers and shuffles company
  int point;       // a valid one in any case

  DISCOSPHERE_DEVICE TileThread(const Tile& in_tile, int group_lanes)
      : tile(in_tile),
        lanes(group_lanes),
        lane(thread_index() % lanes),
        slice(thread_index() / lanes % tile.slices),
        has_point(thread_index() / lanes / tile.slices < tile.points),
        point(tile.first + (has_point ? thread_index() / lanes / tile.slices : 0)) {}

  // Whether this thread stores the point's results.
  DISCOSPHERE_DEVICE bool leads() const { return has_point && slice == 0; }

  // Calls visit(the source point's number in its sample, the tap) for this slice's share of the point's disk.
  // Two taps at once hide each other's loads, and take more registers.
  template <bool TwoAtOnce = true, class Visit>
  DISCOSPHERE_DEVICE void for_each_tap(const Tiling& tiling, const Visit& visit) const {
    const auto nlon = static_cast<int>(tiling.source.nlon);
    const RunFinder runs(tiling, point);
    for (int arc = tile.arc_begin; arc < tile.arc_end; ++arc) {
      const RingRun run = runs.on(tiling, arc);
      const int first = run.first % nlon;
      const int64_t ring_start = int64_t{run.ring} * nlon;
      const auto take = [&](int n) {
        visit(ring_start + (first + n < nlon ? first + n : first + n - nlon), run.tap + n * tiling.tap_step);
      };
      if constexpr (TwoAtOnce) {
        DISCOSPHERE_UNROLL_TWICE
        for (int n = slice; n < run.length; n += tile.slices) take(n);
      } else {
        DISCOSPHERE_KEEP_ROLLED
        for (int n = slice; n < run.length; n += tile.slices) take(n);
      }
    }
  }

  // Gives the leading thread the sum over its point's slices, in a fixed order. Every thread of the block
  // calls this; it takes Threads · N numbers of shared memory.
  template <int Threads, class S, int N>
  DISCOSPHERE_DEVICE void sum_slices(Values<S, N>& values) const {
    if (tile.slices == 1) return;
    S* const own = static_cast<S*>(shared_memory()) + thread_index();
    DISCOSPHERE_UNROLL
    for (int i = 0; i < N; ++i) store_one(own + i * Threads, values[i]);
    barrier();
    const int slices = leads() ? tile.slices : 0;
    DISCOSPHERE_KEEP_ROLLED
    for (int other = 1; other < slices; ++other) {
      DISCOSPHERE_UNROLL
      for (int i = 0; i < N; ++i) values[i] += load_one(own + (i * Threads + other * lanes));
    }
    barrier();
  }

  // The largest of a point's slices' values, in all of them. Every thread of the block calls this.
  template <class S>
  DISCOSPHERE_DEVICE S max_of_slices(S value) const {
    if (tile.slices == 1) return value;
    S* const own = static_cast<S*>(shared_memory()) + thread_index();
    store_one(own, value);
    barrier();
    DISCOSPHERE_KEEP_ROLLED
    for (int other = 0; has_point && other < tile.slices; ++other) {
      const S theirs = load_one(own + (other - slice) * lanes);
      if (theirs > value) value = theirs;
    }
    barrier();
    return value;
  }
};

}  // namespace discosphere::detail::gpu
