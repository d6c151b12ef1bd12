// The processes that share a sphere.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include <concepts>
#include <cstddef>

namespace discosphere::distributed {
class Group;
}

namespace discosphere::detail {
c10::intrusive_ptr<c10d::Backend> backend_of(const distributed::Group& group, c10::DeviceType device);
}

namespace discosphere::distributed {

// The ranks along one axis: a c10d::ProcessGroup, a c10d::Backend such as ProcessGroupNCCL, or nullptr for an
// axis that is not split.
class Group {
 public:
  // NOLINTBEGIN(google-explicit-constructor): so that a Mesh can be written {polar, azimuth}
  Group(std::nullptr_t /*none*/ = nullptr) {}
  template <std::derived_from<c10d::ProcessGroup> T>
  Group(c10::intrusive_ptr<T> group) : group_(std::move(group)) {}
  template <std::derived_from<c10d::Backend> T>
  Group(c10::intrusive_ptr<T> backend) : backend_(std::move(backend)) {}
  // NOLINTEND(google-explicit-constructor)

  int64_t size() const { return group_ ? group_->getSize() : backend_ ? backend_->getSize() : 1; }
  int64_t rank() const { return group_ ? group_->getRank() : backend_ ? backend_->getRank() : 0; }

 private:
  friend c10::intrusive_ptr<c10d::Backend> detail::backend_of(const Group& group, c10::DeviceType device);

  c10::intrusive_ptr<c10d::ProcessGroup> group_;
  c10::intrusive_ptr<c10d::Backend> backend_;
};

struct Mesh {
  Group polar;    // these ranks hold the same longitudes, on different rings
  Group azimuth;  // these hold the same rings
};

}  // namespace discosphere::distributed
