// The table Ψ of a convolution with a flat grid, as kernels read it: K numbers for every tap of the stored
// disks. The adjoint has its own, so both directions gather. Each is computed when it is first used.
#pragma once

#include <discosphere/basis/flat_filter.h>

namespace discosphere::detail {

class FlatStencil {
 public:
  // Between the filter's grids, or parts of them. `owner` counts the memory.
  FlatStencil(std::shared_ptr<const FlatFilter> filter, const Grid& in, const Grid& out,
              const Registered& owner);

  int64_t basis_size() const { return filter_->basis_size(); }
  const FunctionMirrors& mirrors() const { return filter_->mirrors(); }
  const Neighborhood& neighbors(bool adjoint) const {
    return parts_.empty() ? filter_->neighbors(adjoint) : parts_[adjoint ? 1 : 0];
  }

  // [tap][k], in float or double.
  template <class T>
  const std::vector<T>& values(bool adjoint) const {
    return std::get<Memo<bool, std::vector<T>>>(values_).get(adjoint, [&] {
      std::vector<T> fresh = compute<T>(adjoint);
      owner_.count_bytes(fresh.size() * sizeof(T));
      return fresh;
    });
  }

  // The same, for a caller that keeps them elsewhere.
  template <class T>
  std::vector<T> compute(bool adjoint) const;

 private:
  std::shared_ptr<const FlatFilter> filter_;
  const Registered& owner_;
  std::vector<Neighborhood> parts_;  // forward and adjoint; none for whole grids
  std::tuple<Memo<bool, std::vector<float>>, Memo<bool, std::vector<double>>> values_;
};

}  // namespace discosphere::detail
