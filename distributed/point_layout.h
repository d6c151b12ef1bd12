// Which points travel between the ranks of a layer with a flat grid.
//
// A rank computes its own output points, and reads their neighbours: its halo, wherever in the order of a
// field that lies. Points travel in two steps. In the polar group each goes to the row of the mesh that reads
// it, and in the azimuth group to the ranks of that row that do.
#pragma once

#include <discosphere/distributed/layout.h>
#include <discosphere/support/memo.h>

#include <any>

namespace discosphere::detail {

// Lists the input points that an output point reads.
using SourcesOf = std::function<void(int64_t target, std::vector<int32_t>& sources)>;

// One all-to-all. Every rank also sends to itself.
struct PointExchange {
  std::vector<int64_t> sent;  // positions among the points that this rank holds, peer after peer
  std::vector<int64_t> sent_counts;
  std::vector<int64_t> received_counts;
};

// One rank's view.
struct PointHalo {
  PointHalo(const Grid& in, const Grid& out, const SourcesOf& sources_of, const MeshPlace& place);

  // By their numbers in the whole grids, increasing.
  std::vector<int32_t> read;
  std::vector<int32_t> written;

  PointExchange polar;
  PointExchange azimuth;
  std::vector<int64_t> arrival;  // where each point of `read` is after both

  // Those lists as index tensors, by list and device. This header is free of LibTorch, hence std::any.
  Memo<std::pair<const std::vector<int64_t>*, std::string>, std::any> on_devices;
};

}  // namespace discosphere::detail
