#include <discosphere/distributed/transfer.h>

#include <discosphere/bridge/derivatives.h>
#include <discosphere/bridge/tensors.h>
#include <discosphere/bridge/transforms.h>

#include <torch/csrc/autograd/custom_function.h>

namespace discosphere::detail {
namespace {

void put(const PlacedField& from, const PlacedField& to, bool adds) {
  const Patch shared = overlap(from.patch, to.patch);
  if (shared.points() == 0) return;
  if (adds) {
    to.view(shared).add_(from.view(shared));
  } else {
    to.view(shared).copy_(from.view(shared));
  }
}

// One flat tensor with a channels-last field for every other rank.
struct Messages {
  Messages(const Patch& own, const std::vector<Patch>& others, int64_t rank, const at::Tensor& like) {
    int64_t total = 0;
    for (int64_t peer = 0; peer < std::ssize(others); ++peer) {
      const Patch patch = peer == rank ? Patch{} : overlap(own, others[peer]);
      total += sizes.emplace_back(like.size(0) * like.size(1) * patch.points());
      if (sizes.back() > 0) fields.push_back({{}, patch});
    }
    buffer = at::empty({total}, like.options());
    int64_t offset = 0;
    for (auto& [values, patch] : fields) {
      const int64_t size = like.size(0) * like.size(1) * patch.points();
      values = buffer.narrow(0, offset, size)
                   .view({like.size(0), patch.rings.size(), patch.longitudes.size(), like.size(1)})
                   .permute({0, 3, 1, 2});
      offset += size;
    }
  }

  at::Tensor buffer;
  std::vector<int64_t> sizes;
  std::vector<PlacedField> fields;
};

// A route is linear, and its adjoint is the route reversed.
struct Regroup : torch::autograd::Function<Regroup> {
  using Move = std::pair<Group, Route>;

  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& field,
                            const Move& move) {
    context->saved_data["move"] = Kept<Move>::wrap(move);
    // Activation checkpointing recomputes when a saved tensor is read. With this one, every rank does so
    // before the backward transfer, whether or not its own rings made it save others.
    context->save_for_backward({at::empty({0})});
    const auto& [group, route] = move;
    const PlacedField source{field, route.before[group.rank()]};
    Transfer transfer(group, route, {&source, 1}, field);
    const PlacedField target = field_like(field, route.after[group.rank()]);
    if (route.adds()) target.values.zero_();
    put(source, target, route.adds());
    transfer.finish({&target, 1});
    return target.values;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& grads) {
    context->get_saved_variables();
    const auto& [group, route] = Kept<Move>::in(context->saved_data["move"]);
    return {regroup(grads[0], group, route.reversed()), {}};
  }
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> backend_of(const Group& group, c10::DeviceType device) {
  return group.group_ ? group.group_->getBackend(device) : group.backend_;
}

void check_plain_autograd(const at::Tensor& tensor) {
  TORCH_CHECK(
      !in_transform() && !has_tangent(tensor),
      "a split layer works neither under torch.func nor in forward mode; use torch.autograd's backward "
      "pass, or a serial layer");
}

at::Tensor PlacedField::view(const Patch& part) const {
  return values.narrow(2, part.rings.begin - patch.rings.begin, part.rings.size())
      .narrow(3, part.longitudes.begin - patch.longitudes.begin, part.longitudes.size());
}

PlacedField field_like(const at::Tensor& like, const Patch& patch) {
  return {
      empty_field({like.size(0), like.size(1), patch.rings.size(), patch.longitudes.size()}, like.options()),
      patch};
}

Transfer::Transfer(const Group& group, const Route& route, std::span<const PlacedField> sources,
                   const at::Tensor& like)
    : adds_(route.adds()) {
  for (const PlacedField& source : sources) check_plain_autograd(source.values);
  Messages outgoing(route.before[group.rank()], route.after, group.rank(), like);
  Messages incoming(route.after[group.rank()], route.before, group.rank(), like);
  for (const PlacedField& message : outgoing.fields) {
    for (const PlacedField& source : sources) put(source, message, /*adds=*/false);
  }
  sent_ = outgoing.buffer;
  received_ = incoming.buffer;
  arrivals_ = incoming.fields;
  work_ = backend_of(group, like.device().type())
              ->alltoall_base(received_, sent_, incoming.sizes, outgoing.sizes);
}

void Transfer::finish(std::span<const PlacedField> targets) {
  wait_for(work_);
  for (const PlacedField& arrival : arrivals_) {
    for (const PlacedField& target : targets) put(arrival, target, adds_);
  }
}

at::Tensor regroup(const at::Tensor& field, const Group& group, const Route& route) {
  return group.size() == 1 ? field : Regroup::apply(field, Regroup::Move{group, route});
}

}  // namespace discosphere::detail
