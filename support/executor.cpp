#include <discosphere/support/executor.h>

#include <algorithm>
#include <atomic>

namespace discosphere::detail {
namespace {
std::atomic<Executor (*)()> make_table_executor{[] { return Executor(); }};
}  // namespace

Executor table_executor() { return make_table_executor.load()(); }
void set_table_executor(Executor (*make)()) { make_table_executor = make; }

std::vector<Range> split_by_cost(int64_t count, int64_t parts, const std::function<double(int64_t)>& cost) {
  double remaining = 0;
  for (int64_t i = 0; i < count; ++i) remaining += cost(i);

  std::vector<Range> ranges;
  for (int64_t next = 0; next < count; --parts) {
    const int64_t begin = next;
    const double share = remaining / static_cast<double>(parts);
    double taken = cost(next++);
    while (next < count && (parts == 1 || taken + cost(next) / 2 <= share)) taken += cost(next++);
    remaining -= taken;
    ranges.push_back({begin, next});
  }
  return ranges;
}

void run_parts(const Executor& executor, std::span<const Range> parts,
               const std::function<double(int64_t)>& cost, const Executor::Task& task) {
  if (!executor.run_estimated) return executor.run(std::ssize(parts), task);
  std::vector<double> costs;
  for (const Range part : parts) {
    double& sum = costs.emplace_back(0);
    for (int64_t item = part.begin; item < part.end; ++item) sum += cost(item);
  }
  executor.run_estimated(costs, task);
}

void for_ranges(const Executor& executor, int64_t count, const std::function<void(Range)>& task) {
  const int64_t parts = std::min(count, executor.fine_parts());
  executor.run(parts, [&](int64_t part) { task({count * part / parts, count * (part + 1) / parts}); });
}

}  // namespace discosphere::detail
