// One rank's share of a layer: its layout, and the tables for its own rings.
#pragma once

#include <discosphere/basis/plan.h>
#include <discosphere/distributed/point_layout.h>

#include <map>
#include <memory>
#include <string>

namespace discosphere::detail {

struct Split : Registered {
  struct Window {
    RingWindow rings;
    std::shared_ptr<const Plan> plan;  // for the serial operators
  };

  Split(std::shared_ptr<const Plan> of_layer, const MeshPlace& at);

  // The last axes of this rank's input or output.
  std::vector<int64_t> block_shape(bool of_output) const {
    const Patch& block = of_output ? layout.out : layout.in;
    if ((of_output ? out_grid : in_grid).shape().size() == 1) return {block.points()};
    return {block.rings.size(), block.longitudes.size()};
  }

  std::shared_ptr<const Plan> whole;
  MeshPlace place;
  Grid in_grid;
  Grid out_grid;
  Layout layout;                               // with a point halo, only its two blocks
  std::optional<PointHalo> point_halo;         // if a grid is flat, or for conservative resampling
  std::shared_ptr<const Plan> own;             // of the layout's window
  std::vector<Window> overlapped;              // see overlapped_windows
  std::map<std::string, std::string> options;  // of the whole layer, for ranks to compare
};

// For the spec of a convolution, a neighbourhood, an interpolation or a fill. Communicates with nobody. The
// plan of a table that the spec cannot rebuild must be alive.
std::shared_ptr<const Split> shared_split(std::string_view spec, const MeshPlace& place);

// As in "output rings 8-15 and longitudes 0-31 of a 2x2 mesh".
std::string describe(const Split& split);

}  // namespace discosphere::detail
