// A Neighborhood (neighborhood.h) as kernels walk it, on the CPU and on a GPU.
#pragma once

#include <cstdint>

namespace discosphere::detail {

struct SourceRing {
  int32_t start;  // in `order`
  int32_t count;
  int32_t reflection;  // mirrored east to west, point n becomes reflection − n
};

// Points first, first + 1 ... (mod count) of a ring.
struct PointRun {
  int32_t ring;
  int32_t first;
  int32_t length;
};

struct Disk {
  int64_t first_tap;  // where its values start in a table
  int32_t first_run;
  int32_t runs;
  int32_t taps;
  int32_t turns;   // so many of its images go round the axis
  int32_t centre;  // the target point that has the disk itself
};

inline constexpr uint8_t kEastWest = 1;
inline constexpr uint8_t kNorthSouth = 2;

// Mirrored first, and then turned east.
struct DiskImage {
  int32_t disk;
  uint16_t turn;
  uint8_t mirrors;
};

// On a mirrored disk, a function has the values of function `function` on the disk itself, times `sign`.
struct FunctionImage {
  int32_t function;
  float sign;
};

// A run where an image puts it: `length` steps along a ring, which wrap.
struct PlacedRun {
  int32_t start;
  int32_t count;
  int32_t position;
  int32_t length;
  int32_t step;  // 1 or −1

  constexpr int32_t take() {
    const int32_t point = start + position;
    position += step;
    position = position < 0 ? count - 1 : position == count ? 0 : position;
    --length;
    return point;
  }
};

// In host or in device memory. A neighbour is −1 if it belongs to another rank of a split layer.
struct NeighborView {
  const SourceRing* rings;
  int32_t ring_count;
  const int32_t* order;  // null if it would change nothing
  const PointRun* runs;
  const Disk* disks;
  const DiskImage* images;  // [target point]

  constexpr const Disk& disk_of(int64_t target) const { return disks[images[target].disk]; }
  constexpr int32_t numbered(int32_t point) const { return order == nullptr ? point : order[point]; }

  constexpr PlacedRun place(PointRun run, DiskImage image, int32_t turns) const {
    const SourceRing ring = rings[(image.mirrors & kNorthSouth) != 0 ? ring_count - 1 - run.ring : run.ring];
    const bool westward = (image.mirrors & kEastWest) != 0;
    int32_t position = westward ? ring.reflection - run.first : run.first;
    if (position < 0) position += ring.count;
    if (image.turn != 0) position += ring.count / turns * image.turn;
    if (position >= ring.count) position -= ring.count;
    return {ring.start, ring.count, position, run.length, westward ? -1 : 1};
  }

  // In the order of the disk's taps.
  template <class Visit>
  void for_each_neighbor(int64_t target, const Visit& visit) const {
    const DiskImage image = images[target];
    const Disk disk = disks[image.disk];
    for (const PointRun* run = runs + disk.first_run; run < runs + disk.first_run + disk.runs; ++run) {
      for (PlacedRun placed = place(*run, image, disk.turns); placed.length > 0;)
        visit(numbered(placed.take()));
    }
  }
};

// The same one at a time, for GPU threads that must keep in step.
class NeighborCursor {
 public:
  constexpr NeighborCursor(const NeighborView& view, int64_t target)
      : view_(view),
        image_(view.images[target]),
        run_(view.runs + view.disks[image_.disk].first_run),
        turns_(view.disks[image_.disk].turns) {}

  // Once for each tap.
  constexpr int32_t next() {
    if (placed_.length == 0) placed_ = view_.place(*run_++, image_, turns_);
    return view_.numbered(placed_.take());
  }

 private:
  const NeighborView& view_;
  DiskImage image_;
  const PointRun* run_;
  int32_t turns_;
  PlacedRun placed_{};
};

}  // namespace discosphere::detail
