// Moves parts of fields between the ranks of a group.
#pragma once

#include <discosphere/distributed/mesh.h>
#include <discosphere/distributed/point_layout.h>

#include <span>

namespace discosphere::detail {

using distributed::Group;
using distributed::Mesh;

inline MeshPlace place_in(const Mesh& mesh) {
  return {mesh.polar.size(), mesh.polar.rank(), mesh.azimuth.size(), mesh.azimuth.rank()};
}

// A back end may return no work for a call that the stream already orders.
inline void wait_for(const c10::intrusive_ptr<c10d::Work>& work) {
  if (work) work->wait();
}

// Throws inside a torch.func transform, or if the tensor has a tangent: messages would carry neither along.
void check_plain_autograd(const at::Tensor& tensor);

// A (batch, channels, rings, longitudes) tensor, and where it lies.
struct PlacedField {
  at::Tensor values;
  Patch patch;

  at::Tensor view(const Patch& part) const;
};

// Uninitialised and channels last, with the batch, channels and type of `like`.
PlacedField field_like(const at::Tensor& like, const Patch& patch);

// What a route moves between different ranks, under way from construction. All ranks of the group make one.
class Transfer {
 public:
  // `sources` cover what this rank sends.
  Transfer(const Group& group, const Route& route, std::span<const PlacedField> sources,
           const at::Tensor& like);

  // Waits, and copies or adds what has arrived to the targets that it lies in.
  void finish(std::span<const PlacedField> targets);

 private:
  bool adds_;
  at::Tensor sent_;
  at::Tensor received_;
  std::vector<PlacedField> arrivals_;  // views of received_
  c10::intrusive_ptr<c10d::Work> work_;
};

// This rank's field after the route, from the one before. Differentiable to any order.
at::Tensor regroup(const at::Tensor& field, const Group& group, const Route& route);

// The points that this rank reads, (batch, channels, 1, points), from its block. Likewise differentiable.
at::Tensor with_point_halo(const at::Tensor& block, const Mesh& mesh, const PointHalo& halo);

// Lets an autograd function keep any value for its backward pass.
template <class T>
struct Kept : torch::CustomClassHolder {
  explicit Kept(T value) : value(std::move(value)) {}
  static c10::IValue wrap(T value) {
    return c10::IValue::make_capsule(c10::make_intrusive<Kept>(std::move(value)));
  }
  static const T& in(const c10::IValue& capsule) {
    return static_cast<const Kept&>(*capsule.toCapsule()).value;
  }

  T value;
};

}  // namespace discosphere::detail
