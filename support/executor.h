// How tables and kernels reach threads without knowing whose they are.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace discosphere::detail {

struct Executor {
  using Task = std::function<void(int64_t)>;

  int64_t workers = 1;
  // Calls task(0) ... task(count - 1), in any order and on any threads, and waits for them.
  std::function<void(int64_t count, const Task& task)> run = [](int64_t count, const Task& task) {
    for (int64_t i = 0; i < count; ++i) task(i);
  };

  // If set, takes the place of `run` for tasks whose costs are estimated. It can thus see how work divides.
  std::function<void(std::span<const double> costs, const Task& task)> run_estimated = nullptr;

  // Work whose result does not depend on the split is cut finer than the number of workers, so that
  // a slow core or a poor cost estimate evens out.
  int64_t fine_parts() const { return workers == 1 ? 1 : 8 * workers; }
  // For work in which every part has sums of its own, of so many bytes.
  int64_t parts_with_sums(int64_t bytes) const {
    constexpr int64_t kCheapBytes = int64_t{1} << 18;
    return workers > 1 && bytes <= kCheapBytes ? 4 * workers : workers;
  }
};

// For building tables: LibTorch's threads where the modules are linked, else the calling one.
Executor table_executor();
void set_table_executor(Executor (*make)());

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
  bool operator==(const Range& other) const = default;
};

// May be empty.
inline Range overlap(Range first, Range second) {
  const int64_t begin = std::max(first.begin, second.begin);
  return {begin, std::max(begin, std::min(first.end, second.end))};
}

// The smallest range that holds both. An empty one holds nothing.
inline Range hull(Range first, Range second) {
  if (first.size() == 0 || second.size() == 0) return first.size() == 0 ? second : first;
  return {std::min(first.begin, second.begin), std::max(first.end, second.end)};
}

// Consecutive pieces of `step` items. The last may be shorter.
inline std::vector<Range> cut(Range whole, int64_t step) {
  std::vector<Range> pieces;
  for (int64_t begin = whole.begin; begin < whole.end; begin += step) {
    pieces.push_back({begin, std::min(begin + step, whole.end)});
  }
  return pieces;
}

// Cuts the items 0 ... count - 1 into at most `parts` consecutive, non-empty ranges of similar cost.
std::vector<Range> split_by_cost(int64_t count, int64_t parts, const std::function<double(int64_t)>& cost);

// Calls task(part) for each of those ranges.
void run_parts(const Executor& executor, std::span<const Range> parts,
               const std::function<double(int64_t)>& cost, const Executor::Task& task);

// Runs `task` on ranges that cover `count` items of equal cost.
void for_ranges(const Executor& executor, int64_t count, const std::function<void(Range)>& task);

}  // namespace discosphere::detail
