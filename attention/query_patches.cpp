#include <discosphere/attention/query_patches.h>

#include <discosphere/basis/point_tree.h>
#include <discosphere/support/interrupt.h>

#include <bit>
#include <utility>

namespace discosphere::detail {
namespace {

using Patch = QueryPatches::Patch;

// `met` has a zero for every key, before and after.
void add_tile(const NeighborView& view, std::span<const int32_t> queries, std::span<const double> areas,
              std::vector<uint16_t>& met, Patch& patch) {
  for (size_t lane = 0; lane < queries.size(); ++lane) {
    const auto bits = static_cast<uint16_t>((lane + 1 == queries.size() ? 0xffffU : 1U) << lane);
    view.for_each_neighbor(queries[lane], [&](int32_t key) {
      if (met[key] == 0) patch.points.push_back(key);
      met[key] |= bits;
    });
  }
  const std::span keys = std::span(patch.points).subspan(patch.begin.back());
  std::ranges::sort(keys);
  double largest = 0;
  for (const int32_t key : keys) {
    patch.queries.push_back(std::exchange(met[key], 0));
    largest = std::max(largest, areas[key]);
  }
  patch.largest_areas.push_back(largest);
  patch.begin.push_back(std::ssize(patch.points));
}

// Each patch joins the first round that has none of its keys. Past 64 rounds it gets one of its own.
std::vector<std::vector<Range>> deal_rounds(const QueryPatches& all, int64_t keys) {
  constexpr size_t kSharedRounds = 64;  // each is a bit of a key's entry in `taken`
  std::vector<std::vector<Range>> rounds(kSharedRounds);
  std::vector<uint64_t> taken(keys);
  const std::vector<Range> tiles = cut({0, all.tiles()}, QueryPatches::kPatchQueries / all.lanes);
  for (size_t patch = 0; patch < tiles.size(); ++patch) {
    check_interrupt();
    uint64_t busy = 0;
    for (const int32_t key : all.patches[patch].points) busy |= taken[key];
    const size_t round = std::countr_one(busy);
    (round < kSharedRounds ? rounds[round] : rounds.emplace_back()).push_back(tiles[patch]);
    if (round == kSharedRounds) continue;
    for (const int32_t key : all.patches[patch].points) taken[key] |= uint64_t{1} << round;
  }
  std::erase_if(rounds, [](const std::vector<Range>& round) { return round.empty(); });
  return rounds;
}

}  // namespace

size_t QueryPatches::bytes() const {
  size_t total = bytes_in(queries, keyless);
  for (const Patch& patch : patches)
    total += bytes_in(patch.points, patch.queries, patch.begin, patch.largest_areas);
  return total;
}

QueryPatches group_queries(const Neighborhood& neighbors, const Points& keys, const Points& queries,
                           int64_t lanes) {
  QueryPatches result{lanes, {}, {}, {}, {}};
  for (const int32_t query : PointTree(queries, /*without_zero_areas=*/false).order())
    (neighbors.taps_of(query) > 0 ? result.queries : result.keyless).push_back(query);

  const std::vector<Range> patches = cut({0, std::ssize(result.queries)}, QueryPatches::kPatchQueries);
  result.patches.resize(patches.size());
  const Executor executor = table_executor();
  const std::vector<Range> parts = split_by_cost(std::ssize(patches), executor.workers, [&](int64_t patch) {
    return neighbors.taps_of(result.queries[patches[patch].begin]);
  });
  run_interruptibly(executor, std::ssize(parts), [&](int64_t part) {
    std::vector<uint16_t> met(keys.size());
    for (int64_t number = parts[part].begin; number < parts[part].end; ++number) {
      check_interrupt();
      Patch& patch = result.patches[number];
      for (const Range tile : cut(patches[number], lanes))
        add_tile(neighbors.view(), std::span(result.queries).subspan(tile.begin, tile.size()), keys.areas(),
                 met, patch);
      patch.points.shrink_to_fit();
      patch.queries.shrink_to_fit();
    }
  });
  result.rounds = deal_rounds(result, keys.size());
  return result;
}

}  // namespace discosphere::detail
