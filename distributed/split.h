// One rank's share of a layer: its layout, and the tables for its own rings.
#pragma once

#include <discosphere/distributed/layout.h>

#include <map>
#include <memory>
#include <string>

namespace discosphere::detail {

struct Split {
  struct Window {
    RingWindow rings;
    std::string spec;  // for the serial operators
  };

  Layout layout;
  std::string spec;                            // of the layout's window
  std::vector<Window> overlapped;              // see overlapped_windows
  std::map<std::string, std::string> options;  // of the whole layer, for ranks to compare
  std::vector<std::shared_ptr<const void>> tables;
  size_t table_bytes = 0;

  size_t bytes() const { return table_bytes; }
};

// For the spec of a convolution, a neighbourhood or an interpolation. Communicates with nobody. A table that
// the spec cannot rebuild must be alive.
std::shared_ptr<const Split> shared_split(std::string_view spec, const MeshPlace& place,
                                          const Executor& executor);

// As in "output rings 8-15 and longitudes 0-31 of a 2x2 mesh".
std::string describe(const Split& split);

}  // namespace discosphere::detail
