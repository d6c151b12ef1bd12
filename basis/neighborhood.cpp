#include <discosphere/basis/neighborhood.h>

#include <discosphere/basis/footprint.h>
#include <discosphere/basis/point_tree.h>
#include <discosphere/support/interrupt.h>
#include <discosphere/support/require.h>

namespace discosphere::detail {
namespace {

// Calls visit(the target's rank, the ranges of its sources) on all threads.
template <class Visit>
void search_all(const PointTree& sources, const PointTree& targets, double radius, const Visit& visit) {
  constexpr int64_t kTargetsPerTask = 256;
  const std::vector<Range> pieces = cut({0, targets.size()}, kTargetsPerTask);
  run_interruptibly(table_executor(), std::ssize(pieces), [&](int64_t piece) {
    check_interrupt();
    std::vector<Range> found;
    for (int64_t rank = pieces[piece].begin; rank < pieces[piece].end; ++rank) {
      sources.find(targets.position(rank), squared_chord(radius), found);
      visit(rank, found);
    }
  });
}

// Counts first, so that too large a table is refused before it is allocated.
Neighborhood find_neighbors_in_trees(const DiskSearch& search, bool adjoint) {
  const PointTree inputs(grid_points(search.in), /*without_zero_areas=*/true);
  const PointTree outputs(grid_points(search.out), /*without_zero_areas=*/false);
  const PointTree& sources = adjoint ? outputs : inputs;
  const PointTree& targets = adjoint ? inputs : outputs;

  Neighborhood result;
  result.rings = {{0, static_cast<int32_t>(sources.size()), 0}};
  result.order = sources.order();
  result.visit_order = targets.order();
  result.disks.resize(targets.size() + 1);  // the last stays empty, for the points without area
  std::atomic<int64_t> taps{0};
  search_all(sources, targets, search.radius, [&](int64_t rank, const std::vector<Range>& found) {
    Disk& disk = result.disks[rank];
    disk.runs = static_cast<int32_t>(found.size());
    disk.centre = targets.point(rank);
    for (const Range range : found) disk.taps += static_cast<int32_t>(range.size());
    taps += disk.taps;
    if (taps > search.max_taps) search.refuse_size();
  });

  Disk before{};
  for (Disk& disk : result.disks) {
    disk.first_tap = before.first_tap + before.taps;
    disk.first_run = before.first_run + before.runs;
    disk.turns = 1;
    before = disk;
  }
  const auto empty_disk = static_cast<int32_t>(targets.size());
  result.runs.resize(before.first_run);
  result.images.assign((adjoint ? search.in : search.out).npoints(), {empty_disk, 0, 0});
  search_all(sources, targets, search.radius, [&](int64_t rank, const std::vector<Range>& found) {
    PointRun* run = result.runs.data() + result.disks[rank].first_run;
    for (const Range range : found)
      *run++ = {0, static_cast<int32_t>(range.begin), static_cast<int32_t>(range.size())};
    result.images[targets.point(rank)].disk = static_cast<int32_t>(rank);
  });
  for (int32_t point = 0; point < result.targets(); ++point) {
    if (result.images[point].disk == empty_disk) result.visit_order.push_back(point);
  }
  return result;
}

// Each point's number in the part, or −1.
std::vector<int32_t> numbers_in(const Grid& part) {
  const std::vector<int32_t>& members = data_of(part).members;
  std::vector<int32_t> numbers(whole_of(part).npoints(), -1);
  for (int32_t n = 0; n < std::ssize(members); ++n) numbers[members[n]] = n;
  return numbers;
}

}  // namespace

int64_t Neighborhood::pairs() const {
  int64_t sum = 0;
  for (const DiskImage& image : images) sum += disks[image.disk].taps;
  return sum;
}

size_t Neighborhood::bytes() const {
  return bytes_in(rings, order, runs, disks, images, visit_order, whole_disks);
}

void Neighborhood::list(int64_t target, std::vector<int32_t>& sources) const {
  sources.clear();
  view().for_each_neighbor(target, [&](int32_t source) { sources.push_back(source); });
}

int32_t Neighborhood::add_disk(std::span<const PointRun> of_disk, int64_t turns, int64_t centre) {
  Disk disk{stored_taps(),
            static_cast<int32_t>(runs.size()),
            static_cast<int32_t>(of_disk.size()),
            0,
            static_cast<int32_t>(turns),
            static_cast<int32_t>(centre)};
  for (const PointRun& run : of_disk) disk.taps += run.length;
  runs.insert(runs.end(), of_disk.begin(), of_disk.end());
  disks.push_back(disk);
  return static_cast<int32_t>(disks.size() - 1);
}

Neighborhood Neighborhood::within(const Grid& source_part, const Grid& target_part) const {
  Neighborhood part;
  part.rings = rings;
  const std::vector<int32_t> sources = numbers_in(source_part);
  part.order = order.empty() ? sources : order;
  for (size_t i = 0; i < order.size(); ++i) part.order[i] = sources[order[i]];

  const std::vector<int32_t> own_targets = numbers_in(target_part);
  std::vector<int32_t> own_disks(disks.size(), -1);
  part.images.resize(target_part.npoints());
  for (int64_t step = 0; step < targets(); ++step) {
    check_interrupt(step);
    const int32_t target = own_targets[visited(step)];
    if (target < 0) continue;
    DiskImage image = images[visited(step)];
    if (own_disks[image.disk] < 0) {
      const Disk& disk = disks[image.disk];
      own_disks[image.disk] =
          part.add_disk(std::span(runs).subspan(disk.first_run, disk.runs), disk.turns, -1);
      part.whole_disks.push_back(image.disk);
    }
    image.disk = own_disks[image.disk];
    part.images[target] = image;
    if (!visit_order.empty()) part.visit_order.push_back(target);
  }
  return part;
}

void for_disks(const Neighborhood& neighbors, const std::function<void(Range)>& visit) {
  const Executor executor = table_executor();
  const std::vector<Range> parts =
      split_by_cost(std::ssize(neighbors.disks), executor.fine_parts(),
                    [&](int64_t disk) { return neighbors.disks[disk].taps + 1; });
  run_interruptibly(executor, std::ssize(parts), [&](int64_t part) { visit(parts[part]); });
}

void DiskSearch::refuse_size() const {
  refuse("theta_cutoff ", radius / kRadiusPerCutoff, " between the grids ", in, " and ", out,
         " needs too large a table; use a smaller cutoff, fewer points or fewer basis functions");
}

Neighborhood find_neighbors(const DiskSearch& search, bool adjoint) {
  const bool on_rings = has_whole_rings(search.in) && has_whole_rings(search.out);
  return on_rings ? find_neighbors_on_rings(search, adjoint) : find_neighbors_in_trees(search, adjoint);
}

Neighborhood whole_sphere(const Grid& in, const Grid& out, bool adjoint) {
  const Points& inputs = grid_points(in);
  Neighborhood result;
  for (int32_t point = 0; !adjoint && point < inputs.size(); ++point) {
    if (inputs.area(point) > 0) result.order.push_back(point);
  }
  const auto count = static_cast<int32_t>(adjoint ? out.npoints() : std::ssize(result.order));
  result.rings = {{0, count, 0}};
  const int32_t all = result.add_disk(std::array{PointRun{0, 0, count}}, 1, 0);
  const int32_t none = result.add_disk({}, 1, 0);
  for (int64_t point = 0; point < (adjoint ? in : out).npoints(); ++point)
    result.images.push_back({adjoint && inputs.area(point) == 0 ? none : all, 0, 0});
  return result;
}

}  // namespace discosphere::detail
