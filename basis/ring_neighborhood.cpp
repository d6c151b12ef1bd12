// Neighbours between two grids with whole rings.
//
// On a fine circle of s · t steps, point p of a source ring of s points lies  p · t − q · s  steps east of
// point q of a target ring of t, apart from the rings' first longitudes. A disk holds one interval of those
// steps. Its ends are whole numbers, so every symmetry, and the exchange of the grids, keeps the pairs
// exactly.
#include <discosphere/basis/footprint.h>
#include <discosphere/basis/neighborhood.h>
#include <discosphere/support/interrupt.h>

#include <cmath>
#include <numbers>
#include <numeric>

namespace discosphere::detail {
namespace {

using std::numbers::pi;

struct RingGrid : RingLayout {
  explicit RingGrid(const Grid& grid) : RingLayout(ring_layout(grid)) {
    for (size_t i = 0; i < rings.size(); ++i) {
      const Ring& ring = rings[i];
      const Ring& opposite = rings[rings.size() - 1 - i];
      const double offset = ring.first_longitude * static_cast<double>(ring.count) / pi;
      colatitudes.push_back(ring.colatitude);
      half_steps.push_back(std::llround(offset));
      if (std::abs(offset - std::round(offset)) > 1e-14 * static_cast<double>(ring.count))
        mirrors &= ~kEastWest;
      if (ring.count != opposite.count || ring.first_longitude != opposite.first_longitude ||
          std::abs(ring.colatitude + opposite.colatitude - pi) > 2e-15 ||
          std::abs(ring.area - opposite.area) > 1e-12 * ring.area)
        mirrors &= ~kNorthSouth;
    }
  }

  int64_t size() const { return std::ssize(rings); }
  int64_t opposite(int64_t ring) const { return size() - 1 - ring; }
  int64_t reflection(int64_t ring) const { return wrap(-half_steps[ring], rings[ring].count); }

  std::vector<double> colatitudes;
  std::vector<int64_t> half_steps;  // each first longitude, if the grid mirrors east to west
  uint8_t mirrors = kEastWest | kNorthSouth;
};

// The steps of the fine circle that a disk holds.
struct Interval {
  int64_t ring;
  int64_t first;
  int64_t last;
};

class RingSearch {
 public:
  RingSearch(const DiskSearch& search, const RingGrid& sources, const RingGrid& targets)
      : search_(search),
        sources_(sources),
        targets_(targets),
        shared_mirrors_(sources.mirrors & targets.mirrors),
        mirrors_(shared_mirrors_ & search.symmetries.mirrors) {}

  // How often each target ring's disks repeat, given how often all that they read on each source ring does.
  std::vector<int64_t> turns(const std::vector<int64_t>& of_sources) const {
    std::vector<int64_t> all(targets_.size(), 1);
    for (int64_t ring = 0; search_.symmetries.turns && ring < targets_.size(); ++ring) {
      all[ring] = targets_.rings[ring].count;
      for (const Interval& interval : intervals(ring))
        all[ring] = std::gcd(all[ring], of_sources[interval.ring]);
    }
    return all;
  }

  Neighborhood run(const std::vector<int64_t>& turns) const {
    int64_t taps = 0;
    for_each_disk(turns, [&](int64_t ring, int64_t point, const std::vector<PointRun>& runs) {
      const int64_t copies = search_.counts_images ? image_count(ring, point, turns[ring]) : 1;
      for (const PointRun& run : runs) taps += run.length * copies;
      if (taps > search_.max_taps) search_.refuse_size();
    });

    Neighborhood result;
    result.order = sources_.order;
    for (int64_t i = 0; i < sources_.size(); ++i) {
      result.rings.push_back({static_cast<int32_t>(sources_.rings[i].start),
                              static_cast<int32_t>(sources_.rings[i].count),
                              static_cast<int32_t>(sources_.reflection(i))});
    }
    for (const RingLayout::Ring& ring : targets_.rings) result.images.resize(result.targets() + ring.count);
    for_each_disk(turns, [&](int64_t ring, int64_t point, const std::vector<PointRun>& runs) {
      const int32_t disk = result.add_disk(runs, turns[ring], targets_.point(targets_.rings[ring], point));
      place_images(disk, ring, point, turns[ring], result.images);
    });
    return result;
  }

 private:
  // Of a pair of rings or of its mirror image, whichever lies further north, so that both round alike.
  std::pair<double, double> colatitudes_of(int64_t source, int64_t target) const {
    const auto sorted = [&](int64_t i, int64_t j) {
      return std::pair<double, double>(std::minmax(sources_.colatitudes[i], targets_.colatitudes[j]));
    };
    if ((shared_mirrors_ & kNorthSouth) == 0) return sorted(source, target);
    return std::min(sorted(source, target), sorted(sources_.opposite(source), targets_.opposite(target)));
  }

  std::vector<Interval> intervals(int64_t ring) const {
    check_interrupt();
    const RingLayout::Ring& target = targets_.rings[ring];
    const Range near = rings_within(sources_.colatitudes, target.colatitude, search_.radius + kCoincident);
    std::vector<Interval> all;
    for (int64_t i = near.begin; i < near.end; ++i) {
      const auto [north, south] = colatitudes_of(i, ring);
      if (south - north > search_.radius) continue;
      const RingLayout::Ring& source = sources_.rings[i];
      const int64_t circle = source.count * target.count;
      const double steps_per_radian = static_cast<double>(circle) / (2 * pi);
      const double width = half_width(north, south, search_.radius);
      double reach = width * steps_per_radian;
      double centre = (target.first_longitude - source.first_longitude) * steps_per_radian;
      if ((shared_mirrors_ & kEastWest) != 0) {
        reach = std::floor(2 * reach) / 2;
        centre = static_cast<double>(targets_.half_steps[ring] * source.count -
                                     sources_.half_steps[i] * target.count) /
                 2;
      }
      const auto first = static_cast<int64_t>(std::ceil(centre - reach));
      all.push_back(
          {i, first, width == pi ? first + circle - 1 : static_cast<int64_t>(std::floor(centre + reach))});
    }
    return all;
  }

  // Calls visit(ring, point, runs) for one target point of each set that the symmetries relate.
  template <class Visit>
  void for_each_disk(const std::vector<int64_t>& turns, const Visit& visit) const {
    std::vector<PointRun> runs;
    for (int64_t ring = 0; ring < targets_.size(); ++ring) {
      if ((mirrors_ & kNorthSouth) != 0 && targets_.opposite(ring) < ring) break;
      const std::vector<Interval> reached = intervals(ring);
      const int64_t count = targets_.rings[ring].count;
      const int64_t period = count / turns[ring];
      for (int64_t point = 0; point < period; ++point) {
        if ((mirrors_ & kEastWest) != 0 && wrap(targets_.reflection(ring) - point, period) < point) continue;
        check_interrupt(point);
        runs.clear();
        for (const Interval& interval : reached) {
          const int64_t sources = sources_.rings[interval.ring].count;
          const int64_t first = ceil_div(interval.first + point * sources, count);
          const int64_t length =
              std::min(floor_div(interval.last + point * sources, count) - first + 1, sources);
          if (length <= 0) continue;
          runs.push_back({static_cast<int32_t>(interval.ring), static_cast<int32_t>(wrap(first, sources)),
                          static_cast<int32_t>(length)});
        }
        visit(ring, point, runs);
      }
    }
  }

  int64_t image_count(int64_t ring, int64_t point, int64_t turns) const {
    const int64_t reflected = wrap(targets_.reflection(ring) - point, targets_.rings[ring].count / turns);
    return turns * ((mirrors_ & kEastWest) != 0 && reflected != point ? 2 : 1) *
           ((mirrors_ & kNorthSouth) != 0 && targets_.opposite(ring) != ring ? 2 : 1);
  }

  // A point on a mirror has several images; the plainest is written last.
  void place_images(int32_t disk, int64_t ring, int64_t point, int64_t turns,
                    std::vector<DiskImage>& images) const {
    for (int mirrors = kEastWest | kNorthSouth; mirrors >= 0; --mirrors) {
      if ((mirrors & ~mirrors_) != 0) continue;
      const RingLayout::Ring& on =
          targets_.rings[(mirrors & kNorthSouth) != 0 ? targets_.opposite(ring) : ring];
      const int64_t start = (mirrors & kEastWest) != 0 ? targets_.reflection(ring) - point : point;
      for (int64_t turn = 0; turn < turns; ++turn) {
        images[targets_.point(on, wrap(start + on.count / turns * turn, on.count))] = {
            disk, static_cast<uint16_t>(turn), static_cast<uint8_t>(mirrors)};
      }
    }
  }

  const DiskSearch& search_;
  const RingGrid& sources_;
  const RingGrid& targets_;
  uint8_t shared_mirrors_;
  uint8_t mirrors_;  // those in use
};

}  // namespace

// An adjoint disk reads the normalisations of its output points, so it repeats only as often as theirs.
Neighborhood find_neighbors_on_rings(const DiskSearch& search, bool adjoint) {
  check_listable(search.in);
  check_listable(search.out);
  const RingGrid in(search.in);
  const RingGrid out(search.out);
  std::vector<int64_t> counts;
  for (const RingLayout::Ring& ring : in.rings) counts.push_back(ring.count);

  const RingSearch forward(search, in, out);
  const std::vector<int64_t> turns = forward.turns(counts);
  if (!adjoint) return forward.run(turns);
  const RingSearch backward(search, out, in);
  return backward.run(backward.turns(turns));
}

}  // namespace discosphere::detail
