// Which rank holds, needs and computes which part of a layer's fields.
//
// Ranks form a mesh: a polar group shares the rings, and an azimuth group the longitudes. Inputs travel in
// two steps. In the polar group a block gains the halo rings that its outputs reach. In the azimuth group the
// blocks are then dealt into bands of whole rings, on which the serial kernels run.
#pragma once

#include <discosphere/basis/footprint.h>

#include <functional>
#include <vector>

namespace discosphere::detail {

// The first `size % parts` parts get one extra. Refuses to leave a part empty.
std::vector<int64_t> split_sizes(int64_t size, int64_t parts, const char* what = "size");

struct MeshPlace {
  int64_t polar_size = 1;
  int64_t polar_rank = 0;
  int64_t azimuth_size = 1;
  int64_t azimuth_rank = 0;

  bool operator==(const MeshPlace& other) const = default;
};

// A part of a field, in the whole grid's numbers.
struct Patch {
  Range rings;
  Range longitudes;

  int64_t points() const { return rings.size() * longitudes.size(); }
};

inline Patch overlap(const Patch& first, const Patch& second) {
  return {overlap(first.rings, second.rings), overlap(first.longitudes, second.longitudes)};
}

Patch block_of(GridSize grid, const MeshPlace& mesh, int64_t polar_rank, int64_t azimuth_rank);
// A grid of one dimension is cut into equal ranges, one for each rank, with the azimuth rank counting
// fastest.
Patch block_of(const Grid& grid, const MeshPlace& mesh, int64_t polar_rank, int64_t azimuth_rank);

// What each rank of a group holds before a move, and after it.
struct Route {
  std::vector<Patch> before;
  std::vector<Patch> after;
  bool tiles = false;    // both sides cover the same points, once each
  bool adjoint = false;  // it carries gradients, so points that arrive twice add up

  bool adds() const { return adjoint && !tiles; }
  Route reversed() const { return {after, before, tiles, !adjoint}; }
};

// One rank's view.
struct Layout {
  Patch in;
  Patch out;
  Route halo;        // in the polar group
  Route deal_input;  // in the azimuth group, as is the next
  Route deal_output;
  // The whole rings that this rank computes, and those that it reads. A block may have fewer rings than its
  // azimuth group has ranks; one that gets none is idle, and runs its window on an empty batch.
  RingWindow window;
  bool idle = false;
};

// `reach` gives the input rings that some output rings read.
Layout lay_out(GridSize in, GridSize out, const std::function<Range(Range)>& reach, const MeshPlace& place);

// The windows that a convolution adds up when it works on its own block while the halo travels: that block
// first, then the halo on either side. Empty where that does not pay, which all ranks decide alike.
std::vector<RingWindow> overlapped_windows(const Layout& layout, const Footprint& footprint,
                                           const MeshPlace& place);

}  // namespace discosphere::detail
