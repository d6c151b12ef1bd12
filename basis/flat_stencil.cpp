#include <discosphere/basis/flat_stencil.h>

#include <discosphere/support/interrupt.h>

namespace discosphere::detail {

FlatStencil::FlatStencil(std::shared_ptr<const FlatFilter> filter, const Grid& in, const Grid& out,
                         const Registered& owner)
    : filter_(std::move(filter)), owner_(owner) {
  if (data_of(in).kind != GridKind::Part) return;
  parts_.push_back(filter_->neighbors(/*adjoint=*/false).within(in, out));
  parts_.push_back(filter_->neighbors(/*adjoint=*/true).within(out, in));
  for (const Neighborhood& part : parts_) owner_.count_bytes(part.bytes());
}

template <class T>
std::vector<T> FlatStencil::compute(bool adjoint) const {
  const Neighborhood& own = neighbors(adjoint);
  const Neighborhood& whole = filter_->neighbors(adjoint);
  std::vector<T> table = zeros_interruptibly<T>(own.stored_taps() * basis_size());
  for_disks(own, [&](Range disks) {
    std::vector<int32_t> sources;
    std::vector<double> values;
    for (int64_t disk = disks.begin; disk < disks.end; ++disk) {
      if (own.disks[disk].taps == 0) continue;
      const int64_t centre = whole.disks[parts_.empty() ? disk : own.whole_disks[disk]].centre;
      whole.list(centre, sources);
      values.resize(sources.size() * basis_size());
      filter_->evaluate(adjoint, centre, sources, values.data());
      std::ranges::copy(values, table.begin() + own.disks[disk].first_tap * basis_size());
    }
  });
  return table;
}

template std::vector<float> FlatStencil::compute(bool) const;
template std::vector<double> FlatStencil::compute(bool) const;

}  // namespace discosphere::detail
