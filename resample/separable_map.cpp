#include <discosphere/resample/separable_map.h>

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
  std::vector<std::vector<Term>> columns(sources_);
  for (int64_t target = 0; target < targets(); ++target) {
    for (const Term& term : terms(target)) columns[term.source].push_back({target, term.weight});
  }
  AxisMap map(targets());
  for (const std::vector<Term>& column : columns) map.add_target(column);
  return map;
}

}  // namespace discosphere::detail
