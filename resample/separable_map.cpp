#include <discosphere/resample/separable_map.h>

#include <algorithm>
#include <numeric>

namespace discosphere::detail {

AxisMap AxisMap::identity(int64_t size) {
  AxisMap map(size);
  for (int64_t i = 0; i < size; ++i) map.add_target({{i, 1}});
  return map;
}

void AxisMap::add_target(const std::vector<Term>& terms) {
  terms_.insert(terms_.end(), terms.begin(), terms.end());
  begin_.push_back(std::ssize(terms_));
}

AxisMap AxisMap::transposed() const {
  AxisMap map(targets());
  map.begin_.resize(sources_ + 1);
  for (const Term& term : terms_) ++map.begin_[term.source + 1];
  std::partial_sum(map.begin_.begin(), map.begin_.end(), map.begin_.begin());

  map.terms_.resize(terms_.size());
  std::vector<int64_t> next = map.begin_;
  for (int64_t target = 0; target < targets(); ++target) {
    for (const Term& term : terms(target)) map.terms_[next[term.source]++] = {target, term.weight};
  }
  return map;
}

AxisMap AxisMap::flipped() const {
  AxisMap map(sources_);
  for (int64_t target = targets() - 1; target >= 0; --target) {
    std::vector<Term> mirrored;
    for (const Term& term : terms(target)) mirrored.push_back({sources_ - 1 - term.source, term.weight});
    map.add_target(mirrored);
  }
  return map;
}

std::vector<AxisMap::Term> between(int64_t left, int64_t right, double t) {
  if (t < kSamePlace) return {{left, 1}};
  if (t > 1 - kSamePlace) return {{right, 1}};
  return {{left, 1 - t}, {right, t}};
}

std::vector<AxisMap::Term> among(const std::vector<double>& nodes, double place) {
  if (nodes.size() == 1) return {{0, 1}};
  const int64_t right = std::upper_bound(nodes.begin() + 1, nodes.end() - 1, place) - nodes.begin();
  return between(right - 1, right, (place - nodes[right - 1]) / (nodes[right] - nodes[right - 1]));
}

}  // namespace discosphere::detail
