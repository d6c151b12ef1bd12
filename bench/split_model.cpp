// Calculates, from the tables and the cost model, the traffic and the load balance of a convolution on many
// ranks. Nothing here is timed.
#include <discosphere/disco/plan.h>
#include <discosphere/distributed/layout.h>

#include <iomanip>
#include <iostream>

namespace {

using namespace discosphere;
using namespace discosphere::detail;

constexpr int64_t kChannels = 677;

// The points that a rank sends along a route, and those that it sends back in the backward pass.
int64_t points_sent(const Route& route, int64_t rank) {
  int64_t points = 0;
  for (int64_t peer = 0; peer < std::ssize(route.before); ++peer) {
    if (peer == rank) continue;
    points += overlap(route.before[rank], route.after[peer]).points() +
              overlap(route.after[rank], route.before[peer]).points();
  }
  return points;
}

double cost_of(const ConvPlan& plan) {
  return plan.schedule({1, kChannels, kChannels}, Algorithm::Auto).cost;
}

void print_row(const ConvPlan& plan, int64_t polar, int64_t azimuth) {
  const Footprint& footprint = plan.stencil().forward;
  int64_t most_sent = 0;
  int64_t largest_block = 0;
  double most_work = 0;
  double all_work = 0;
  for (int64_t rank = 0; rank < polar * azimuth; ++rank) {
    const MeshPlace place{polar, rank / azimuth, azimuth, rank % azimuth};
    const Layout layout = lay_out(
        footprint.source(), footprint.target(), [&](Range rings) { return footprint.source_rings(rings); },
        place);
    most_sent = std::max(most_sent, points_sent(layout.halo, place.polar_rank) +
                                        points_sent(layout.deal_input, place.azimuth_rank) +
                                        points_sent(layout.deal_output, place.azimuth_rank));
    largest_block = std::max(largest_block, layout.in.points());
    std::vector<RingWindow> windows = overlapped_windows(layout, footprint, place);
    if (windows.empty() && !layout.idle) windows = {layout.window};
    double work = 0;
    for (const RingWindow& window : windows)
      work += cost_of(*plan_of_spec<ConvPlan>(plan.spec.within(window)));
    most_work = std::max(most_work, work);
    all_work += work;
  }
  const auto mebibytes = [](int64_t points) { return (points * kChannels * 4) >> 20; };
  std::cout << "| " << polar * azimuth << " | " << polar << "×" << azimuth << " | "
            << mebibytes(largest_block) << " | " << mebibytes(most_sent) << " | " << std::fixed
            << std::setprecision(2) << most_work / all_work * static_cast<double>(polar * azimuth) << " | "
            << std::setprecision(0) << cost_of(plan) / most_work << " |\n";
}

}  // namespace

int main() try {
  const Grid grid = Grid::equiangular(721, 1440);
  const auto plan =
      ConvPlan::of(resolve_stencil_options(grid, grid, FilterBasis::morlet(3, 3), 0.0175, Normalization::Mean,
                                           ZeroSupport::Legacy, kDefaultConvention, /*transposed=*/false));
  std::cout << "| ranks | mesh | block, MiB | most sent, MiB | busiest ÷ mean | work ÷ busiest's "
               "|\n|---|---|---|---|---|---|\n";
  for (const auto& [polar, azimuth] :
       {std::pair(16, 1), {4, 4}, {64, 1}, {8, 8}, {256, 1}, {16, 16}, {256, 4}, {32, 32}}) {
    print_row(*plan, polar, azimuth);
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
