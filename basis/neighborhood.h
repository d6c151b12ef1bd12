// Which points of a source grid lie within a given distance of each point of a target grid, if either is
// flat.
//
// Rings of unequal length give every target point its own disk: a few runs of consecutive source points. But
// grids with rings repeat round the axis, and mirror east to west and north to south. So only a few disks are
// stored, and each target point has an image of one: turned, and perhaps mirrored. An octahedral grid stores
// one disk in sixteen, and HEALPix one for each ring of its equatorial belt. The user's points store all, and
// count as a single ring in the order of a k-d tree.
#pragma once

#include <discosphere/basis/grid_data.h>
#include <discosphere/basis/neighbor_view.h>
#include <discosphere/support/executor.h>

namespace discosphere::detail {

template <class... Lists>
size_t bytes_in(const Lists&... lists) {
  return (std::span(lists).size_bytes() + ...);
}

struct Neighborhood {
  std::vector<SourceRing> rings;
  std::vector<int32_t> order;
  std::vector<PointRun> runs;
  std::vector<Disk> disks;
  std::vector<DiskImage> images;
  std::vector<int32_t> visit_order;  // the targets, near ones together; empty if their own order is such
  std::vector<int32_t> whole_disks;  // of a part: each disk's number in the whole

  NeighborView view() const {
    return {rings.data(),
            static_cast<int32_t>(rings.size()),
            order.empty() ? nullptr : order.data(),
            runs.data(),
            disks.data(),
            images.data()};
  }
  int64_t targets() const { return std::ssize(images); }
  int64_t visited(int64_t step) const { return visit_order.empty() ? step : visit_order[step]; }
  int64_t taps_of(int64_t target) const { return disks[images[target].disk].taps; }
  int64_t stored_taps() const { return disks.empty() ? 0 : disks.back().first_tap + disks.back().taps; }
  int64_t pairs() const;
  size_t bytes() const;

  void list(int64_t target, std::vector<int32_t>& sources) const;

  // Appends a disk with these runs, and returns its number.
  int32_t add_disk(std::span<const PointRun> of_disk, int64_t turns, int64_t centre);

  // The same between two parts of its grids.
  Neighborhood within(const Grid& source_part, const Grid& target_part) const;
};

// Calls visit(a range of the stored disks) on all threads, for ranges of similar cost.
void for_disks(const Neighborhood& neighbors, const std::function<void(Range)>& visit);

// Those that a table may use, where the grids have them.
struct Symmetries {
  bool turns = true;
  uint8_t mirrors = kEastWest | kNorthSouth;
};

struct DiskSearch {
  Grid in;
  Grid out;
  double radius;
  Symmetries symmetries;
  int64_t max_taps;
  bool counts_images = false;  // towards that limit, and not only the stored disks

  [[noreturn]] void refuse_size() const;
};

// Of the output points, or if `adjoint` of the input points: the same pairs, seen from their other end. An
// input point of area 0 is in none.
Neighborhood find_neighbors(const DiskSearch& search, bool adjoint);

// The same where both grids have whole rings.
Neighborhood find_neighbors_on_rings(const DiskSearch& search, bool adjoint);

// All pairs, as global attention has them.
Neighborhood whole_sphere(const Grid& in, const Grid& out, bool adjoint);

}  // namespace discosphere::detail
